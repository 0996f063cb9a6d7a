// What the store's thread tells the network thread.
#pragma once

#include "store/store.hpp"

namespace tarry::storage {

struct Report {
  std::optional<std::string> trouble;     // why the store takes no writes
  std::optional<store::Summary> summary;  // about once a second
  std::int64_t free_disk_bytes = 0;
};

// Changes that were given to apply, back with what became of them.
struct Applied {
  std::vector<store::Change> changes;
  std::vector<store::Outcome> outcomes;  // empty if the commit failed
  double seconds = 0;
};

}  // namespace tarry::storage
