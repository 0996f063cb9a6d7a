#pragma once

#include "store/sqlite/sweep.hpp"

namespace tarry::store::sqlite {

// When to sweep the inbox and flush the names, and how much at a time. Its work happens inside a transaction.
class Upkeep {
 public:
  Upkeep(Contents& contents, std::size_t inbox_bytes)
      : contents_(contents), inbox_limit_(inbox_bytes), names_limit_(inbox_bytes / 128) {}

  // An idle store empties its journals, which frees memory and lets the file shrink.
  bool wanted(bool idle) const { return sweep_wanted(idle) || flush_wanted(idle); }
  void step(bool idle);
  // Upkeep is for quiet moments. With none, each commit does a share in proportion to what it adds.
  void keep_up();

 private:
  bool sweep_wanted(bool idle) const;
  bool flush_wanted(bool idle) const;
  void sweep();
  std::size_t sweep_slice() const { return inbox_limit_ / 48 + 1; }
  std::size_t flush_slice() const { return names_limit_ / 256 + 1; }

  Contents& contents_;
  std::size_t inbox_limit_, names_limit_;
  std::optional<Sweep> sweep_;
  std::size_t inbox_weight_seen_ = 0, names_weight_seen_ = 0;
  std::size_t sweep_owed_ = 0, flush_owed_ = 0;
};

}  // namespace tarry::store::sqlite
