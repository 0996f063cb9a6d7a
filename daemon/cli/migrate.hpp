// `tarry migrate`: what was found on the broker, and how it is shown.
#pragma once

#include "daemon/migrate/review.hpp"
#include "daemon/migrate/waiting.hpp"

namespace tarry::cli {

struct Findings {
  migrate::Topology topology;
  migrate::Plan plan;
  migrate::Review review;
  migrate::WaitingCounts waiting;
};

void print_plan(const Findings& findings);
// "recreate queue 'orders' with its messages, to point at 'retry.tarry'"
std::string describe(const migrate::Change& change, migrate::Direction direction);

}  // namespace tarry::cli
