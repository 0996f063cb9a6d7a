#pragma once

#include "config/node.hpp"
#include "config/settings.hpp"

namespace tarry::config {

// Reads the `routes` setting. No delay in it may pass `max_delay_ms`, unless its route sets a limit of its own.
std::vector<Route> read_routes(const Node& routes, Millis max_delay_ms, const store::Policy& defaults);

// The value of `unroutable` or `nacked`, if there is one.
store::Remedy read_remedy(const Node* node, store::Remedy otherwise);

}  // namespace tarry::config
