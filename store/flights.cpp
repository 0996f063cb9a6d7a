#include "store/flights.hpp"

#include <algorithm>
#include <cmath>

namespace tarry::store {
namespace {

// A rate may make up for this much lost time at once, so that a late wake-up does not lower it.
constexpr double kBurstMs = 20;

template <typename Key>
void narrow(Tally& room, const Tally& window, const std::map<Key, Tally>& used, const Key& key) {
  const auto found = used.find(key);
  const Tally taken = found == used.end() ? Tally{} : found->second;
  room.messages = std::min(room.messages, window.messages - taken.messages);
  room.bytes = std::min(room.bytes, window.bytes - taken.bytes);
}

template <typename Key>
void adjust(std::map<Key, Tally>& used, const Key& key, const Tally& change) {
  const auto entry = used.try_emplace(key).first;
  entry->second += change;
  if (entry->second.messages == 0) used.erase(entry);
}

}  // namespace

Flights::Room Flights::room(const Lane& lane, const Demand& demand, Millis now) {
  if (!demand.vhosts.contains(lane.vhost)) return {};
  Room room{kLaneWindow};
  narrow(room, kLaneWindow, by_lane_, lane);
  narrow(room, kVhostWindow, by_vhost_, lane.vhost);

  const auto rate = demand.rates.find(lane.route);
  if (rate == demand.rates.end()) {
    buckets_.erase(lane.route);
    return room;
  }
  const double per_ms = rate->second / 1000;
  Bucket& bucket = buckets_[lane.route];
  const auto elapsed = static_cast<double>(std::max<Millis>(0, now - bucket.filled_at));
  bucket = {std::min(bucket.tokens + elapsed * per_ms, 1 + kBurstMs * per_ms), now};
  room.messages = std::min(room.messages, static_cast<std::int64_t>(bucket.tokens));
  if (bucket.tokens < 1) room.opens_at = now + static_cast<Millis>(std::ceil((1 - bucket.tokens) / per_ms));
  return room;
}

void Flights::add(const Message& message) {
  add(message.id, {message.lane, message.due, static_cast<std::int64_t>(message.footprint()), message.place});
}

void Flights::add(const Id& id, const Flight& flight) {
  put_back(id, flight);
  if (const auto bucket = buckets_.find(flight.lane->route); bucket != buckets_.end()) bucket->second.tokens -= 1;
}

void Flights::refund_if_stale(const Message& message, Millis now) {
  if (!message.is_stale(now)) return;
  if (const auto bucket = buckets_.find(message.lane->route); bucket != buckets_.end()) bucket->second.tokens += 1;
}

void Flights::put_back(const Id& id, const Flight& flight) {
  if (flights_.try_emplace(id, flight).second) count(*flight.lane, {1, flight.bytes});
}

std::optional<Flights::Flight> Flights::remove(const Id& id) {
  auto node = flights_.extract(id);
  if (!node) return std::nullopt;
  count(*node.mapped().lane, {-1, -node.mapped().bytes});
  return std::move(node.mapped());
}

const Flights::Flight* Flights::find(const Id& id) const {
  const auto found = flights_.find(id);
  return found == flights_.end() ? nullptr : &found->second;
}

void Flights::count(const Lane& lane, const Tally& change) {
  adjust(by_lane_, lane, change);
  adjust(by_vhost_, lane.vhost, change);
}

}  // namespace tarry::store
