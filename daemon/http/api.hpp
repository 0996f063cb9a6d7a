// The calls under /api/v1, which docs/api.md describes. They block, each on the thread that api.cpp gives it.
#pragma once

#include <atomic>

#include "config/settings.hpp"
#include "daemon/controls.hpp"
#include "daemon/http/counters.hpp"
#include "daemon/http/params.hpp"
#include "daemon/http/survey.hpp"

namespace tarry::http {

struct Api {
  Bridge& bridge;
  // These four belong to the network thread.
  const config::Settings& settings;
  Counters& counters;
  std::function<Health()> health;
  std::function<Controls&()> controls;
  Surveyor surveyor{bridge, true};      // on the scrape thread
  std::atomic_flag copying_store = {};  // a backup is being made

  // For a path under /api/, once the token has been checked.
  Route route(const Request& request);

  // These wait for the other threads.
  Millis store_time();
  Health current_health();
  config::Settings current_settings();
};

// overview.cpp
Response get_status(Api& api, const Request& request);
Response get_exchanges(Api& api, const Request& request);
Response get_activity(Api& api, const Request& request);
Response get_due(Api& api, const Request& request);
Response post_pause(Api& api, const Request& request);
Response post_resume(Api& api, const Request& request);

// migration.cpp
Response post_remember(Api& api, const Request& request);
Response post_standstill(Api& api, const Request& request);

// messages.cpp
Response get_messages(Api& api, const Request& request);
Response get_message(Api& api, const Request& request);
Response post_edit(Api& api, const Request& request);

// transfer.cpp
Response get_export(Api& api, const Request& request);
Response post_import(Api& api, const Request& request);
Response post_backup(Api& api, const Request& request);
// Removes what a backup left when the daemon was killed.
void remove_backup_remains(const config::Settings& settings);

// Logs what a call changed, with who asked and how.
void log_change(const Request& request, std::string_view what);

}  // namespace tarry::http
