// Sizes the slices of long work by how long they take, since commits and releases wait while one runs.
#pragma once

#include <algorithm>
#include <chrono>

namespace tarry::http {

class Pace {
 public:
  using Duration = std::chrono::steady_clock::duration;
  static constexpr std::size_t kLeast = 32, kMost = 1024;
  static constexpr std::chrono::microseconds kAim{2000};

  // Messages for the next slice.
  std::size_t size() const { return size_; }
  // How long to leave the store alone before it.
  Duration rest() const { return rest_; }

  void record(Duration took) {
    // Where a sync or a round trip alone takes longer than the aim, tiny slices would gain nothing.
    quickest_ = std::min(quickest_, took);
    const bool slow = took > std::max<Duration>(kAim, quickest_ * 3 / 2);
    size_ = std::clamp(slow ? size_ * 2 / 3 : size_ * 5 / 4, kLeast, kMost);
    rest_ = took > 2 * kAim ? std::min<Duration>(took, std::chrono::milliseconds(100)) : Duration::zero();
  }

 private:
  std::size_t size_ = kLeast;
  Duration quickest_ = Duration::max(), rest_{};
};

}  // namespace tarry::http
