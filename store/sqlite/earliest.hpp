#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "store/sqlite/entry.hpp"

namespace tarry::store::sqlite {

// Keeps the first `limit` of the messages that it is offered, in any order, from a range of positions.
class Earliest {
 public:
  Earliest(const Position& from, const Position& end, std::size_t limit, std::function<bool(const Id&)> skips = nullptr)
      : from_(from), end_(end), limit_(limit), skips_(std::move(skips)) {}

  const Position& from() const { return from_; }
  // Nothing at or after this is wanted. It falls as offers come.
  const Position& end() const { return end_; }

  // Returns false if this position, and so any later one, is not wanted.
  bool offer(const Ref& ref) {
    if (ref.position >= end_ || limit_ == 0) return false;
    if (ref.position < from_ || (skips_ && skips_(ref.position.id))) return true;
    found_.push_back(ref);
    if (found_.size() == limit_ || found_.size() > limit_ + limit_ / 4) trim();
    return true;
  }

  // In due order.
  std::vector<Ref> take() {
    std::ranges::sort(found_, {}, &Ref::position);
    found_.resize(std::min(found_.size(), limit_));
    return std::move(found_);
  }

 private:
  void trim() {
    const auto last = found_.begin() + static_cast<std::ptrdiff_t>(limit_ - 1);
    std::ranges::nth_element(found_, last, {}, &Ref::position);
    end_ = last->position;
    found_.resize(limit_);
  }

  Position from_, end_;
  std::size_t limit_;
  std::function<bool(const Id&)> skips_;
  std::vector<Ref> found_;
};

}  // namespace tarry::store::sqlite
