#include "daemon/release/releaser.hpp"

#include <algorithm>

namespace tarry::release {
namespace {

constexpr Millis kKeepUnusedMs = 300'000, kKeepUnusedIfShortMs = 2000;
// A destination can always send this many at once, so little stays unsent for one that turns out to be stuck.
constexpr std::int64_t kFirstWindow = 128;

}  // namespace

Vhost& Releaser::vhost_named(const std::string& name) {
  const auto [entry, fresh] = vhosts_.try_emplace(name, surroundings_, name, [this] { announce_demand(); }, now_);
  if (fresh) entry->second.demand_made(demands_made_);
  return entry->second;
}

void Releaser::need(std::set<std::string> vhosts) {
  needed_ = std::move(vhosts);
  for (const std::string& name : needed_) vhost_named(name);
}

void Releaser::tick(Millis now) {
  now_ = now;
  for (auto& [name, vhost] : vhosts_) vhost.tick(now, needed_.contains(name));
  const Millis keep_ms = surroundings_.account.short_of_connections(now) ? kKeepUnusedIfShortMs : kKeepUnusedMs;
  // One always stays, to know whether the broker is there.
  for (auto entry = vhosts_.begin(); entry != vhosts_.end() && vhosts_.size() > 1; ++entry) {
    if (entry->second.unused_ms() < keep_ms || !entry->second.idle()) continue;
    vhosts_.erase(entry);
    return announce_demand();
  }
  if (vhosts_.empty()) vhost_named("/");
}

void Releaser::send(std::vector<store::Message> messages) {
  if (stopping_) return;  // they stay in the store
  for (auto first = messages.begin(); first != messages.end();) {
    const std::shared_ptr<const store::Lane> lane = first->lane;
    const auto end = std::find_if(first, messages.end(), [&](const store::Message& message) {
      return message.lane != lane && message.lane->vhost != lane->vhost;
    });
    vhost_named(lane->vhost).send({std::exchange(first, end), end});
  }
}

void Releaser::announce_demand() {
  store::Demand demand{.first_window = kFirstWindow};
  ++demands_made_;
  for (auto& [name, vhost] : vhosts_) {
    vhost.demand_made(demands_made_);
    if (!stopping_ && !held_back_.contains(name)) vhost.add_to(demand);
  }
  for (const config::Route& route : surroundings_.settings.routes)
    if (route.release_per_s) demand.rates[route.name] = *route.release_per_s;
  surroundings_.demand(std::move(demand), [this, count = demands_made_] {
    demands_heard_ = count;
    for (auto& [name, vhost] : vhosts_) vhost.demands_heard(count);
  });
}

void Releaser::hold_back(std::set<std::string> vhosts) {
  if (vhosts == held_back_) return;
  held_back_ = std::move(vhosts);
  announce_demand();
  held_back_by_demand_ = demands_made_;
}

bool Releaser::is_still(const std::string& vhost) const {
  const auto found = vhosts_.find(vhost);
  return demands_heard_ >= held_back_by_demand_ && (found == vhosts_.end() || found->second.idle());
}

void Releaser::stop() {
  stopping_ = true;
  announce_demand();
}

bool Releaser::idle() const {
  return std::ranges::all_of(vhosts_, [](const auto& entry) { return entry.second.idle(); });
}

upstream::Needs Releaser::needs() const {
  upstream::Needs needs;
  for (const std::string& name : needed_) {
    const Pool& pool = vhosts_.at(name).pool();
    if (pool.up())
      needs.connected.insert(name);
    else if (pool.down() && upstream::is_connection_limit(*pool.down()))
      needs.limited.emplace(name, *pool.down());
  }
  return needs;
}

void Releaser::describe(Health& health) const {
  const auto is_away = [](const Pool& pool) { return pool.down() && !pool.up() && !pool.refused(); };
  // A vhost that we are refused shows only that the broker was there at the last attempt.
  const bool any_away = std::ranges::any_of(vhosts_, [&](const auto& entry) { return is_away(entry.second.pool()); });
  for (const auto& [name, vhost] : vhosts_) {
    const Pool& pool = vhost.pool();
    health.broker_up |= pool.up() || (pool.refused() && !any_away);
    health.broker_blocked |= vhost.blocked().has_value();
    if (vhost.blocked()) health.broker_error = *vhost.blocked();
    if (is_away(pool) && !health.broker_blocked) health.broker_error = pool.down()->text;
    vhost.list_stuck(health.stuck);
  }
  // Connections that are open may look well, while the token that they were given has expired.
  if (const auto& refusal = surroundings_.account.refusal()) {
    health.broker_up = false;
    health.broker_error = refusal->text;
  }
}

}  // namespace tarry::release
