// What stands in the way of a plan, and what its user should know.
#pragma once

#include "daemon/migrate/plan.hpp"

namespace tarry::migrate {

struct Review {
  std::vector<std::string> obstacles;  // each with its cure; nothing is changed while there is one
  std::vector<std::string> notes;
  std::vector<std::string> direct_publishers;
};

// `sidecar` is null if tarry is not running. `administrator` is the user of the management API.
Review review(const Plan& plan, const Topology& topology, const Sidecar* sidecar, const config::Settings& settings,
              const std::string& administrator);

}  // namespace tarry::migrate
