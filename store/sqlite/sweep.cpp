#include "store/sqlite/sweep.hpp"

namespace tarry::store::sqlite {

bool Sweep::step(std::size_t weight) {
  constexpr ShelfId kPastAll = std::numeric_limits<ShelfId>::max();
  // Even one message makes a block, which costs about as much as this many bytes.
  constexpr std::size_t kBlockWeight = 2048;

  Inbox& inbox = contents_.inbox();
  while (shelf_ != kPastAll) {
    const auto next = inbox.shelves().lower_bound(shelf_);
    if (next == inbox.shelves().end()) break;
    if (next->first != shelf_) from_ = {};
    shelf_ = next->first;
    std::size_t moved = 0;
    for (const Entry& entry : contents_.move_to_heap(shelf_, from_, weight)) {
      moved += Inbox::weight_of(entry);
      from_ = entry.position.next();
    }
    if (moved >= weight) return true;
    ++shelf_;
    from_ = {};
    if (moved + kBlockWeight >= weight) return true;
    weight -= moved + kBlockWeight;
  }
  shelf_ = kPastAll;
  if (inbox.forget(journal_end_)) return true;
  contents_.shelves().drop_empty();
  return false;
}

}  // namespace tarry::store::sqlite
