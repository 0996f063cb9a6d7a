// Each lane has a shelf for its pending messages and one for its parked ones. They carry the counts and pauses.
#pragma once

#include "store/sqlite/database.hpp"
#include "store/sqlite/entry.hpp"
#include "store/store.hpp"

namespace tarry::store::sqlite {

struct Shelf {
  ShelfId id = 0;
  std::shared_ptr<const Lane> lane;
  bool parked = false;
  bool paused = false;
  Tally all;
  Tally in_heap;                    // what is saved: the inbox's share is counted as it is replayed
  Position unclaimed;               // all before it is in flight
  std::optional<Millis> first_due;  // once known
};

class Shelves {
 public:
  explicit Shelves(Database& database) : database_(database) {}

  void load();
  void save();

  Shelf* find(const std::shared_ptr<const Lane>& lane, bool parked);
  Shelf& find_or_add(const std::shared_ptr<const Lane>& lane, bool parked);
  // Throws Unusable if there is none.
  Shelf& at(ShelfId id);
  std::map<ShelfId, Shelf>& all() { return by_id_; }
  void count_in_heap(Shelf& shelf, const Tally& change);
  void drop_empty();

  const std::set<Scope>& pauses() const { return pauses_; }
  void set_pauses(std::set<Scope> pauses);

 private:
  Shelf& insert(Shelf shelf);
  bool is_paused(const Lane& lane) const;

  Database& database_;
  std::map<ShelfId, Shelf> by_id_;
  std::map<Lane, std::array<Shelf*, 2>> by_lane_;  // pending, parked
  std::set<ShelfId> unsaved_;
  std::set<Scope> pauses_;
};

}  // namespace tarry::store::sqlite
