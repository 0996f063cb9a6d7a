// Where in the heap each name is. Names fall at random, so changing the table for each would cost a page each. Changes
// are journalled and kept in memory instead, and from time to time applied in sorted order.
#pragma once

#include <absl/container/btree_map.h>

#include <vector>

#include "store/sqlite/database.hpp"
#include "store/sqlite/entry.hpp"

namespace tarry::store::sqlite {

class Names {
 public:
  explicit Names(Database& database) : database_(database) {}

  void load();
  void save();

  void set(const Name& name, std::int64_t place, bool present);
  // The places of the names from `first` to `last`, which differ only in scope.
  std::vector<std::int64_t> find(const Name& first, const Name& last);

  // How many changes the journal holds.
  std::size_t weight() const { return weight_; }
  bool flushing() const { return flush_.has_value(); }
  // Applies this many changes to the table. After the last of a pass, the journal is cut back to where the pass began.
  void flush(std::size_t changes);

 private:
  using Key = std::pair<Name, std::int64_t>;
  struct Flush {
    Key from;
    std::int64_t journal_end;
    std::size_t weight;
  };

  Database& database_;
  absl::btree_map<Key, bool> changes_;
  std::string unsaved_;
  std::size_t weight_ = 0;
  std::optional<Flush> flush_;
};

}  // namespace tarry::store::sqlite
