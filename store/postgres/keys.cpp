#include "store/postgres/keys.hpp"

namespace tarry::store::postgres {
namespace {

using Kind = Change::Kind;

struct Planner {
  std::unordered_map<std::string, KeyHolder> holders;
  Located stored;
  Plan plan;

  Outcome take(const Change& change, std::size_t index) {
    const Message& message = change.message;
    const std::pair name(change.kind == Kind::kRestore ? lane_id(*message.lane) : 0, message.id);
    if (change.kind == Kind::kRestore && stored.contains(name)) return Outcome::kAlreadyStored;

    const std::string key = message.key.empty() ? "" : scoped_key(message);
    bool displaced = false;
    if (const auto found = holders.find(key); found != holders.end()) {
      const KeyHolder& holder = found->second;
      const bool keeps = change.kind == Kind::kKeep || change.kind == Kind::kRestore;
      if (keeps && !holder.in_flight) return Outcome::kDropped;
      if (keeps)
        plan.keyless.push_back(holder.address);
      else
        remove(holder);
      displaced = !holder.in_flight;
      holders.erase(found);
    }
    if (change.kind == Kind::kCancel) return displaced ? Outcome::kCancelled : Outcome::kMissed;

    plan.inserted[index] = &message;
    if (change.kind == Kind::kRestore) stored.try_emplace(name);
    if (!key.empty()) holders[key] = {.address = {.lane = name.first, .position = message.position()}, .change = index};
    return displaced ? Outcome::kReplaced : Outcome::kStored;
  }

  void remove(const KeyHolder& holder) {
    stored.erase({holder.address.lane, holder.address.position.id});
    if (holder.change)
      plan.inserted[*holder.change] = nullptr;
    else
      plan.removed.add(holder.address.bytes());
  }
};

}  // namespace

Plan plan_changes(std::span<const Change> changes, std::unordered_map<std::string, KeyHolder> holders, Located stored) {
  Planner planner{std::move(holders), std::move(stored)};
  planner.plan.inserted.resize(changes.size());
  for (std::size_t i = 0; i < changes.size(); ++i) planner.plan.outcomes.push_back(planner.take(changes[i], i));
  std::erase(planner.plan.inserted, nullptr);
  return std::move(planner.plan);
}

}  // namespace tarry::store::postgres
