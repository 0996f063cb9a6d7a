#pragma once

#include <algorithm>
#include <chrono>

namespace tarry::storage {

// On a fast disk, a trickle of publishes gets a sync each, and thousands a second use up what a virtual machine is
// allowed, which makes releases late. So commits are spaced a millisecond apart, but only for as long as that is seen
// not to slow the publishers: those that wait for their confirms get each commit at once.
class Pacer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  Time next_commit() const { return spacing_ ? last_ + kGap : Time(); }

  void note_commit(Time now, std::size_t messages) {
    last_ = now;
    ++commits_;
    messages_ += static_cast<double>(messages);
    const auto elapsed = now - since_;
    if (elapsed < kSample) return;
    const double rate = messages_ / std::chrono::duration<double>(elapsed).count();
    if (!spacing_) {
      spacing_ = now >= retry_at_ && 2 * commits_ * kGap > 3 * elapsed;
      free_rate_ = rate;
    } else if (rate < 0.85 * free_rate_) {
      spacing_ = false;
      retry_at_ = now + back_off_;
      back_off_ = std::min(4 * back_off_, kMostBackOff);
    } else if (elapsed >= kMeasureAgainAfter) {
      spacing_ = false;
      back_off_ = kLeastBackOff;
    } else {
      return;
    }
    since_ = now;
    commits_ = 0;
    messages_ = 0;
  }

 private:
  static constexpr std::chrono::milliseconds kGap{1}, kSample{20}, kMeasureAgainAfter{1000};
  static constexpr std::chrono::milliseconds kLeastBackOff{50}, kMostBackOff{3000};

  bool spacing_ = false;
  Time last_, since_, retry_at_;
  std::chrono::milliseconds back_off_ = kLeastBackOff;
  std::int64_t commits_ = 0;
  double messages_ = 0, free_rate_ = 0;
};

}  // namespace tarry::storage
