// The newest messages: sorted in memory, and on disk as a journal with one row for each commit.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <deque>
#include <map>

#include "store/sqlite/database.hpp"
#include "store/sqlite/earliest.hpp"

namespace tarry::store::sqlite {

class Inbox {
 public:
  // The due time stands beside the pointer, so that a search seldom has to follow one.
  struct Item {
    Millis due;
    std::unique_ptr<Entry> entry;
  };
  struct ByPosition {
    using is_transparent = void;
    static const Id& id_of(const Position& position) { return position.id; }
    static const Id& id_of(const Item& item) { return item.entry->position.id; }
    bool operator()(const auto& a, const auto& b) const { return a.due != b.due ? a.due < b.due : id_of(a) < id_of(b); }
  };
  using Entries = absl::btree_set<Item, ByPosition>;

  explicit Inbox(Database& database) : database_(database) {}

  // Takes the journal's rows in order, at the start.
  void replay(std::int64_t row, std::string_view steps, std::string_view records);
  // Appends what has changed to the journal.
  void save();

  void add(ShelfId shelf, Entry entry);
  // Removes and returns entries in due order from `from`: one, and more until they weigh `weight`.
  std::vector<Entry> take(ShelfId shelf, const Position& from, std::size_t weight);

  const Entry* find(ShelfId shelf, const Position& position) const;
  void collect(ShelfId shelf, Earliest& earliest) const;
  void find_names(const Name& first, const Name& last, std::vector<Ref>& found) const;
  const std::map<ShelfId, Entries>& shelves() const { return shelves_; }

  // What the journal would take in memory if nothing in it had been removed. It bounds the time to replay it too.
  std::size_t weight() const { return weight_; }
  static std::size_t weight_of(const Slot& slot);
  // Returns the journal's last row, and makes it one that forget can stop at.
  std::int64_t mark();
  // Deletes a slice of the journal up to `row`, whose entries must all be gone. Returns false if none was left.
  bool forget(std::int64_t row);

 private:
  // Rows that are deleted together.
  struct Stretch {
    std::int64_t last_row;
    std::size_t weight;
    bool closed;
  };

  void insert(ShelfId shelf, Entry entry);
  std::vector<Entry> extract(ShelfId shelf, const Position& from, const auto& wanted);
  void note_row(std::int64_t row, std::size_t bytes);

  Database& database_;
  std::map<ShelfId, Entries> shelves_;
  absl::btree_multimap<Name, std::pair<ShelfId, const Entry*>> names_;
  std::string steps_, records_;  // not yet saved
  std::size_t unsaved_weight_ = 0, weight_ = 0;
  std::int64_t last_row_ = 0;
  std::deque<Stretch> stretches_;
};

}  // namespace tarry::store::sqlite
