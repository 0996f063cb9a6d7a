#pragma once

#include "tests/bench/workload.hpp"

namespace tarry::bench {

// Prints one line of JSON. Returns whether every message was confirmed and, with a consumer, arrived once, not early.
bool run(const Workload& workload);

}  // namespace tarry::bench
