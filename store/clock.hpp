#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

namespace tarry::store {

// UTC in microseconds. It is called from any thread.
using Clock = std::function<std::int64_t()>;

inline std::int64_t system_clock_us() {
  using namespace std::chrono;
  return duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
}

}  // namespace tarry::store
