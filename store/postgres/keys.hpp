// Works out what a batch of changes comes to, given who holds its keys. It touches no database.
#pragma once

#include "store/postgres/layout.hpp"

namespace tarry::store::postgres {

struct KeyHolder {
  Address address;
  bool in_flight = false;
  std::optional<std::size_t> change;  // set if it came in this batch
};

struct Plan {
  std::vector<Outcome> outcomes;
  // To be carried out in this order.
  Array removed;
  std::vector<Address> keyless;
  std::vector<const Message*> inserted;
};

// `holders` is by scoped key. `stored` has the ids to be restored that are there already.
Plan plan_changes(std::span<const Change> changes, std::unordered_map<std::string, KeyHolder> holders, Located stored);

}  // namespace tarry::store::postgres
