#pragma once

#include <functional>

#include "config/settings.hpp"

namespace tarry {

// Serves until SIGTERM or SIGINT. `load` gives the settings, at the start and again on each SIGHUP.
// Throws, with a message for the operator, if it cannot start or the store turns out unusable.
void run_daemon(const std::function<config::Settings()>& load, bool paused);

}  // namespace tarry
