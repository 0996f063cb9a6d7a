#pragma once

#include <set>
#include <string>

#include "store/policy.hpp"

namespace tarry::proxy {

// While a vhost's exchanges and queues are replaced, its clients wait, and nothing is released there.
struct Standstill {
  std::set<std::string, std::less<>> queues;  // their consumers are taken off the broker, and put back afterwards
  bool only_consumers = false;                // all else goes on
  Millis until = 0;
};

}  // namespace tarry::proxy
