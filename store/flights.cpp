#include "store/flights.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tarry::store {
namespace {

// A rate may make up for this much lost time at once, so that a late wake-up does not lower it.
constexpr double kBurstMs = 20;
constexpr Millis kReviewEveryMs = 100, kMovingMs = 500, kRememberWindowMs = 1000;
// By then a claimed message has been sent or given back.
constexpr Millis kInMemoryMs = 1000;
// This many destinations start with the whole of Demand::first_window. Further ones start with less.
constexpr std::int64_t kUncrowded = 16;
constexpr std::int64_t kBytesPerMessage = Flights::kWidestWindow.bytes / Flights::kWidestWindow.messages;

}  // namespace

void Flights::begin_claim(const Demand& demand, Millis now) {
  spare_bytes_ = demand.spare_bytes;
  now_ = now;
  if (std::abs(now - reviewed_at_) < kReviewEveryMs) return;
  reviewed_at_ = now;
  for (auto entry = windows_.begin(); entry != windows_.end();) {
    Window& window = entry->second;
    const Millis still_ms = std::abs(now - window.moved_at);
    if (still_ms >= kMovingMs) set_moving(window, false);
    if (std::abs(now - window.claimed_at) >= kInMemoryMs) set_recent(window, false);
    entry = window.used.messages == 0 && still_ms >= kRememberWindowMs ? windows_.erase(entry) : std::next(entry);
  }
  if (windows_.empty()) crowds_.clear();
}

Flights::Room Flights::room(const Destination& destination, const Demand& demand, Millis now) {
  if (!demand.takes(destination)) return {};
  const Window& window = window_of(destination);
  const std::int64_t first = std::clamp(demand.first_window * kUncrowded / (window.crowd->destinations + 1),
                                        kNarrowestWindow, demand.first_window);
  const std::int64_t own = std::min(first + window.answered.messages, kWidestWindow.messages) - window.used.messages;
  const std::int64_t shared =
      std::max(kVhostWindow - window.crowd->used.messages, kNarrowestWindow - window.used.messages);
  const std::int64_t bytes = std::min(first * kBytesPerMessage + window.answered.bytes, kWidestWindow.bytes);
  const std::int64_t shared_bytes =
      std::max(kVhostBytes - window.crowd->used.bytes, kNarrowestWindow * kTinyMessage - window.used.bytes);
  Room room{{std::min(own, shared), std::min({bytes - window.used.bytes, shared_bytes, spare_bytes_})},
            spare_bytes_ >= kReleaseBudget / 2 ? INT64_MAX : kSmallMessage};
  // What the broker has read takes no memory, though it is still in flight.
  if (std::min(window.crowd->recent_bytes, kReleaseBudget - spare_bytes_) >= kMostVhostBytes)
    room.largest = kTinyMessage;
  narrow_to_rate(room, destination.lane->route, demand, now);
  return room;
}

void Flights::narrow_to_rate(Room& room, const std::string& route, const Demand& demand, Millis now) {
  const auto rate = demand.rates.find(route);
  if (rate == demand.rates.end()) {
    buckets_.erase(route);
    return;
  }
  const double per_ms = rate->second / 1000;
  Bucket& bucket = buckets_[route];
  const auto elapsed = static_cast<double>(std::max<Millis>(0, now - bucket.filled_at));
  bucket = {std::min(bucket.tokens + elapsed * per_ms, 1 + kBurstMs * per_ms), now};
  room.messages = std::min(room.messages, static_cast<std::int64_t>(bucket.tokens));
  if (bucket.tokens < 1) room.opens_at = now + static_cast<Millis>(std::ceil((1 - bucket.tokens) / per_ms));
}

void Flights::add(const Message& message) {
  add(message.id, {message.destination(), message.due, static_cast<std::int64_t>(message.footprint()), message.place});
}

void Flights::add(const Id& id, const Flight& flight) {
  put_back(id, flight);
  spare_bytes_ -= flight.bytes;
  if (const auto bucket = buckets_.find(flight.destination.lane->route); bucket != buckets_.end())
    bucket->second.tokens -= 1;
}

void Flights::refund_if_stale(const Message& message, Millis now) {
  if (!message.is_stale(now)) return;
  if (const auto bucket = buckets_.find(message.lane->route); bucket != buckets_.end()) bucket->second.tokens += 1;
}

void Flights::put_back(const Id& id, const Flight& flight) {
  if (!flights_.try_emplace(id, flight).second) return;
  Window& window = window_of(flight.destination);
  if (window.used.messages == 0) {
    window.moved_at = now_;
    set_moving(window, true);
  }
  window.claimed_at = now_;
  set_recent(window, true);
  count(window, flight, 1);
}

std::optional<Flights::Flight> Flights::remove(const Id& id, Settlement::Kind ending) {
  auto node = flights_.extract(id);
  if (!node) return std::nullopt;
  Flight& flight = node.mapped();
  Window& window = window_of(flight.destination);
  count(window, flight, -1);
  if (ending == Settlement::Kind::kGiveBack) {
    window.answered = {};
  } else {
    window.answered += {1, flight.bytes};
    window.moved_at = now_;
    set_moving(window, true);
  }
  if (window.used.messages == 0) set_moving(window, false);
  return std::move(flight);
}

const Flights::Flight* Flights::find(const Id& id) const {
  const auto found = flights_.find(id);
  return found == flights_.end() ? nullptr : &found->second;
}

Flights::Window& Flights::window_of(const Destination& destination) {
  const auto found = windows_.find(destination);
  if (found != windows_.end()) return found->second;
  return windows_.emplace(destination, Window{&crowds_[destination.lane->vhost]}).first->second;
}

void Flights::count(Window& window, const Flight& flight, std::int64_t sign) {
  const Tally counted{sign, sign * std::min(flight.bytes, kSmallMessage)};
  window.used += {sign, sign * flight.bytes};
  window.counted += counted;
  if (window.moving) window.crowd->used += counted;
  if (window.recent) window.crowd->recent_bytes += counted.bytes;
}

void Flights::set_recent(Window& window, bool recent) {
  if (std::exchange(window.recent, recent) != recent)
    window.crowd->recent_bytes += (recent ? 1 : -1) * window.counted.bytes;
}

void Flights::set_moving(Window& window, bool moving) {
  if (window.moving == moving) return;
  window.moving = moving;
  const std::int64_t sign = moving ? 1 : -1;
  window.crowd->destinations += sign;
  window.crowd->used += {sign * window.counted.messages, sign * window.counted.bytes};
}

}  // namespace tarry::store
