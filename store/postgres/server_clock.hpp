// The server's wall clock as seen from here: the steady clock plus a measured offset that errs late.
#pragma once

#include <algorithm>
#include <atomic>

#include "store/policy.hpp"

namespace tarry::store::postgres {

class ServerClock {
 public:
  // What it says until it is measured: the year 9000, so that a due time counted from it can be told and refused.
  static constexpr Millis kUnmeasured = 221'845'392'000'000;

  // From any thread. It runs backwards only when the server's clock has stepped far back.
  std::int64_t now_us(std::int64_t steady_us) const {
    if (!measured_) return kUnmeasured * 1000;
    const std::int64_t now_us = steady_us + offset_us_;
    std::int64_t latest_us = latest_us_;
    do {
      if (now_us <= latest_us && latest_us - now_us < kLongestStandstillUs) return latest_us;
    } while (!latest_us_.compare_exchange_weak(latest_us, now_us));
    return now_us;
  }

  // The server read `server_us` at some moment between the two steady times.
  void measure(std::int64_t asked_us, std::int64_t server_us, std::int64_t answered_us) {
    const std::int64_t at_most = server_us - asked_us, at_least = server_us - answered_us;
    const std::int64_t drifted = offset_us_ + (asked_us - asked_before_us_) / kDriftDivisor;
    offset_us_ = measured_ && drifted >= at_least ? std::min(drifted, at_most) : at_most;
    asked_before_us_ = asked_us;
    measured_ = true;
  }

 private:
  static constexpr std::int64_t kDriftDivisor = 2000;  // 500 ppm, the most that NTP slews
  static constexpr std::int64_t kLongestStandstillUs = 5'000'000;

  std::atomic<bool> measured_ = false;
  std::atomic<std::int64_t> offset_us_ = 0;
  mutable std::atomic<std::int64_t> latest_us_ = 0;
  std::int64_t asked_before_us_ = 0;
};

}  // namespace tarry::store::postgres
