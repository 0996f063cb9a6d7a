#include "daemon/proxy/topology.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "daemon/log.hpp"

namespace tarry::proxy {
namespace {

using proto::Bytes;

// Temporary queues go with no word to tarry. After this many additions it starts again from nothing.
constexpr std::size_t kMostAdded = 20'000;

auto* entry_of(auto& map, Bytes name) {
  const auto found = map.find(name);
  return found == map.end() ? nullptr : &found->second;
}

}  // namespace

Topology::Vhost* Topology::find(Bytes vhost) { return entry_of(vhosts_, vhost); }

Topology::Vhost& Topology::with_room(Bytes vhost) {
  if (added_ >= kMostAdded) {
    log::info(
        "forgetting which queues dead-letter where, since too many have been declared; later declares count again");
    *this = {};
  }
  return vhosts_[std::string(vhost)];
}

void Topology::set(Vhost& vhost, Names& names, Bytes name, bool present) {
  if (names.contains(name) == present) return;
  if (present)
    names.emplace(name);
  else
    names.erase(names.find(name));
  added_ += present;
  vhost.derived_at.reset();
}

void Topology::queue_declared(Bytes vhost_name, Bytes name, Bytes dead_letter_exchange) {
  Vhost& vhost = with_room(vhost_name);
  const auto [queue, fresh] = vhost.queues.try_emplace(std::string(name));
  added_ += fresh;
  if (std::exchange(queue->second.dead_letter_exchange, dead_letter_exchange) != dead_letter_exchange && !fresh)
    vhost.derived_at.reset();
}

void Topology::queue_deleted(Bytes vhost_name, Bytes name) {
  Vhost* vhost = find(vhost_name);
  if (vhost && vhost->queues.erase(std::string(name)) > 0) vhost->derived_at.reset();
}

void Topology::queue_bound(Bytes vhost_name, Bytes name, Bytes exchange, bool bound) {
  Vhost* vhost = find(vhost_name);
  if (Queue* queue = vhost && added_ < kMostAdded ? entry_of(vhost->queues, name) : nullptr)
    set(*vhost, queue->sources, exchange, bound);
}

void Topology::exchange_bound(Bytes vhost_name, Bytes destination, Bytes source, bool bound) {
  Vhost& vhost = with_room(vhost_name);
  Names& sources = vhost.sources[std::string(destination)];
  set(vhost, sources, source, bound);
  if (sources.empty()) vhost.sources.erase(std::string(destination));
}

void Topology::exchange_deleted(Bytes vhost_name, Bytes exchange) {
  Vhost* vhost = find(vhost_name);
  if (!vhost) return;
  if (vhost->sources.erase(std::string(exchange)) > 0) vhost->derived_at.reset();
  for (auto& [name, sources] : vhost->sources) set(*vhost, sources, exchange, false);
  for (auto& [name, queue] : vhost->queues) set(*vhost, queue.sources, exchange, false);
}

bool Topology::gets_dead_letters(Bytes vhost_name, Bytes exchange) const {
  const Vhost* vhost = entry_of(vhosts_, vhost_name);
  return vhost && std::ranges::any_of(vhost->queues,
                                      [&](const auto& queue) { return queue.second.dead_letter_exchange == exchange; });
}

std::set<std::string> Topology::sources_of(Bytes vhost_name, Bytes exchange) const {
  const Vhost* vhost = entry_of(vhosts_, vhost_name);
  const Names* sources = vhost ? entry_of(vhost->sources, exchange) : nullptr;
  return sources ? std::set<std::string>(sources->begin(), sources->end()) : std::set<std::string>();
}

const std::string* Topology::delayed_after_death(Bytes vhost_name, Bytes exchange, Bytes routing_key,
                                                 const Delayed& delayed) {
  Vhost* vhost = find(vhost_name);
  if (!vhost) return nullptr;
  if (exchange.empty()) {
    const Queue* queue = entry_of(vhost->queues, routing_key);
    return queue && delayed.includes(queue->dead_letter_exchange) ? &queue->dead_letter_exchange : nullptr;
  }
  if (vhost->derived_at != delayed.generation) derive(*vhost, delayed);
  return entry_of(vhost->feeders, exchange);
}

void Topology::derive(Vhost& vhost, const Delayed& delayed) {
  vhost.derived_at = delayed.generation;
  vhost.feeders.clear();
  for (const auto& [queue_name, queue] : vhost.queues) {
    if (!delayed.includes(queue.dead_letter_exchange)) continue;
    for (std::vector<Bytes> next(queue.sources.begin(), queue.sources.end()); !next.empty();) {
      const Bytes exchange = next.back();
      next.pop_back();
      // What has passed a delayed exchange has had its delay.
      if (delayed.includes(exchange) || !vhost.feeders.emplace(exchange, queue.dead_letter_exchange).second) continue;
      if (const Names* sources = entry_of(vhost.sources, exchange))
        next.insert(next.end(), sources->begin(), sources->end());
    }
  }
}

}  // namespace tarry::proxy
