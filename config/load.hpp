// Settings from the file, the environment and flags.
#pragma once

#include <map>

#include "config/error.hpp"
#include "config/settings.hpp"

namespace tarry::config {

struct Sources {
  std::optional<std::filesystem::path> file;  // else TARRY_CONFIG, else /etc/tarry/tarry.yaml if it exists
  std::map<std::string, std::string> flags;   // by setting name: listen, upstream, http, data_dir
  std::map<std::string, std::string> environment;
  std::filesystem::path root = "/";  // where etc/ and var/ are
};

// Flags beat TARRY_* variables, which beat the file. Paths come back absolute. Throws Error, which starts with
// FILE:LINE:COLUMN, the variable or the flag.
Settings load(const Sources& sources);

// What is allowed but is probably a mistake. A line may hold any byte that a name in the file does.
std::vector<std::string> warnings(const Settings& settings);

}  // namespace tarry::config
