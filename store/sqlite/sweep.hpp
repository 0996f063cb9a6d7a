#pragma once

#include "store/sqlite/contents.hpp"

namespace tarry::store::sqlite {

// One pass that moves the inbox to the heap in due order, a slice at a time, and then deletes the journal as far as it
// went when the pass began.
class Sweep {
 public:
  explicit Sweep(Contents& contents) : contents_(contents), journal_end_(contents.inbox().mark()) {}

  // Returns whether there is more to do.
  bool step(std::size_t weight);

 private:
  Contents& contents_;
  std::int64_t journal_end_;
  ShelfId shelf_ = 0;
  Position from_;
};

}  // namespace tarry::store::sqlite
