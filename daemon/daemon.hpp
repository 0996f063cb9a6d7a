#pragma once

#include <functional>

#include "config/settings.hpp"

namespace tarry {

// Throws for whatever the settings name that the daemon could not use: certificates, password files, the store's URL.
void check_usable(const config::Settings& settings);

// Serves until SIGTERM or SIGINT. `load` gives the settings, at the start and again on each SIGHUP.
// Throws, with a message for the operator, if it cannot start or the store turns out unusable.
void run_daemon(const std::function<config::Settings()>& load, bool paused);

}  // namespace tarry
