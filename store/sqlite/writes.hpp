#pragma once

#include "store/flights.hpp"
#include "store/sqlite/contents.hpp"

namespace tarry::store::sqlite {

// The rules by which settlements, keys and operators' edits change the contents, within one transaction.
class Writes {
 public:
  Writes(Contents& contents, Flights& flights, IdSource& ids, std::int64_t now_us)
      : contents_(contents), flights_(flights), ids_(ids), now_us_(now_us) {}

  void settle(const Settlement& settlement);
  std::vector<Outcome> change(std::span<Change> changes);
  bool edit(const Message& scanned, const Edit& edit);
  // After a rollback: the settled messages are in flight again.
  void undo_flights();

 private:
  void put_sorted(std::span<Change> changes);
  Outcome change(Change& change);
  std::optional<Ref> holder_of_key(const Message& message);
  void move(const Ref& ref, Millis due, bool parked, const Failures& failures);

  Contents& contents_;
  Flights& flights_;
  IdSource& ids_;
  std::int64_t now_us_;
  std::vector<std::pair<Id, Flights::Flight>> landed_;
};

}  // namespace tarry::store::sqlite
