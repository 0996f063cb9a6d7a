// All verbs but `run`. Each returns the program's exit status, or throws.
#pragma once

#include "daemon/cli/client.hpp"

namespace tarry::cli {

struct MigrateFlags {
  std::vector<std::string> management;  // URLs, of one node or of each
  std::string password_file, ca, rabbitmqctl;
  std::optional<std::string> convert;
  bool apply = false, back = false, inlets = false;
};

struct Command {
  std::string verb;
  config::Settings settings;
  http::Pairs query;     // the flags that are the API's parameters
  std::string argument;  // an id or a file
  std::optional<std::int64_t> limit;
  bool json = false;
  bool offline = false;
  bool upstream_too = false;
  std::vector<std::string> exchanges;  // for `check` to try
  MigrateFlags migrate;
};

// check.cpp
int check(const Command& command);

// inspect.cpp
int status(const Command& command);
int list(const Command& command);
int show(const Command& command);

// change.cpp
int edit(const Command& command);  // cancel, release and reschedule
int pause(const Command& command);
int resume(const Command& command);

// transfer.cpp
int export_messages(const Command& command);
int import_messages(const Command& command);
int backup(const Command& command);

// move.cpp
int move_store(const Command& command);

// migrate.cpp
int migrate_broker(const Command& command);

}  // namespace tarry::cli
