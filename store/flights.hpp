// What has been claimed and not yet settled, and from that, how much more each destination may take.
//
// A destination's window starts small and widens with each answer of the broker. So one that is stuck has little in
// flight, and once it has been silent for a moment, not even that counts against the others.
#pragma once

#include <unordered_map>

#include "store/store.hpp"

namespace tarry::store {

class Flights {
 public:
  static constexpr Tally kWidestWindow{1024, 4 << 20};
  // For all of a vhost's destinations that are moving. Each may always have kNarrowestWindow.
  static constexpr std::int64_t kVhostWindow = 8192, kNarrowestWindow = 4;
  // A larger message is claimed only while half of kReleaseBudget is spare, so large ones never hold up small ones.
  static constexpr std::int64_t kSmallMessage = 256 << 10;

  // A vhost's moving destinations share the first, and beyond it each has one message at a time. Beyond the second,
  // while as much of the budget is in use, they have only tiny ones. So one vhost on a slow link leaves the budget to
  // the others. No message counts for more than kSmallMessage here.
  static constexpr std::int64_t kVhostBytes = 6 << 20, kMostVhostBytes = 12 << 20, kTinyMessage = 4 << 10;

  struct Flight {
    Destination destination;
    Millis due;
    std::int64_t bytes;
    std::int64_t place;  // the store's own note of where it found the message
  };

  // Take messages in order while any() holds, so one may overshoot the bytes. Stop at one that is above `largest`.
  struct Room : Tally {
    std::int64_t largest = 0;
    Millis opens_at = kNever;  // if a rate leaves no room: when it will
    bool any() const { return messages > 0 && bytes > 0; }
  };

  // Call it first in each claim.
  void begin_claim(const Demand& demand, Millis now);
  Room room(const Destination& destination, const Demand& demand, Millis now);
  void add(const Message& message);
  void add(const Id& id, const Flight& flight);
  // A stale message will be parked and not sent, so it gives back its share of its route's rate.
  void refund_if_stale(const Message& message, Millis now);
  // Returns the flight, if there was one, so that put_back can undo this.
  std::optional<Flight> remove(const Id& id, Settlement::Kind ending);
  void put_back(const Id& id, const Flight& flight);

  const Flight* find(const Id& id) const;
  bool contains(const Id& id) const { return flights_.contains(id); }
  const std::unordered_map<Id, Flight, IdHash>& all() const { return flights_; }

 private:
  struct Bucket {
    double tokens = 1;
    Millis filled_at = 0;
  };
  // A vhost's destinations that are moving, and what they have in flight.
  struct Crowd {
    std::int64_t destinations = 0;
    Tally used;
    std::int64_t recent_bytes = 0;  // of all that have claimed lately, moving or not
  };
  struct Window {
    Crowd* crowd;
    Tally used, answered;
    Tally counted;  // `used` as the crowd counts it
    Millis moved_at = 0, claimed_at = 0;
    bool moving = false, recent = false;
  };

  Window& window_of(const Destination& destination);
  static void count(Window& window, const Flight& flight, std::int64_t sign);
  static void set_moving(Window& window, bool moving);
  static void set_recent(Window& window, bool recent);
  void narrow_to_rate(Room& room, const std::string& route, const Demand& demand, Millis now);

  std::unordered_map<Id, Flight, IdHash> flights_;
  std::map<Destination, Window> windows_;
  std::map<std::string, Crowd> crowds_;    // by vhost
  std::map<std::string, Bucket> buckets_;  // by route
  std::int64_t spare_bytes_ = 0;           // in this claim
  Millis now_ = 0, reviewed_at_ = 0;
};

}  // namespace tarry::store
