// The HTTP side: metrics, health, the API and the dashboard.
#pragma once

#include "config/settings.hpp"
#include "daemon/controls.hpp"
#include "daemon/events.hpp"
#include "daemon/storage/access.hpp"

namespace boost::asio {
class io_context;
}

namespace tarry::http {

class Server {
 public:
  virtual ~Server() = default;
  // What /metrics reports.
  virtual Events& events() = 0;
};

// Listens on settings.http, and makes the API's token in settings.data_dir if there is none. Throws if it cannot.
// `settings` is kept by reference, so that a reload changes the limits.
// The store's thread ends before the server is destroyed, and `io` is not run again after that.
std::unique_ptr<Server> serve(boost::asio::io_context& io, const config::Settings& settings, storage::Access& store,
                              std::function<Health()> health, std::function<Controls&()> controls);

}  // namespace tarry::http
