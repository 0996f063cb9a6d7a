// How many of the heap's pending messages fall due in each minute.
#pragma once

#include <array>
#include <map>

#include "store/policy.hpp"
#include "store/sqlite/database.hpp"

namespace tarry::store::sqlite {

class Calendar {
 public:
  static constexpr Millis kMinute = 60'000, kHour = 60 * kMinute;

  explicit Calendar(Database& database) : database_(database) {}

  void add(Millis due, int messages) {
    unsaved_[due / kHour][static_cast<std::size_t>(due % kHour / kMinute)] += messages;
  }
  void save();
  // By the minute's start, for the minutes that start in [from, to).
  std::map<Millis, std::int64_t> read(Millis from, Millis to);

 private:
  using Hour = std::array<std::int32_t, 60>;

  Database& database_;
  std::map<std::int64_t, Hour> unsaved_;
};

}  // namespace tarry::store::sqlite
