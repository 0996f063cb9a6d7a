// What has been claimed and not yet settled, and from that, how much more each lane may take.
#pragma once

#include <unordered_map>

#include "store/store.hpp"

namespace tarry::store {

class Flights {
 public:
  // A lane's window keeps its backlog from queueing in front of other lanes; a vhost's bounds memory.
  static constexpr Tally kLaneWindow{1024, 4 << 20};
  static constexpr Tally kVhostWindow{8192, 16 << 20};

  struct Flight {
    std::shared_ptr<const Lane> lane;
    Millis due;
    std::int64_t bytes;
    std::int64_t place;  // the store's own note of where it found the message
  };

  // Take messages while both `messages` and `bytes` are above zero, so one may overshoot the bytes.
  struct Room : Tally {
    Millis opens_at = kNever;  // if a rate leaves no room: when it will
    bool any() const { return messages > 0 && bytes > 0; }
  };

  Room room(const Lane& lane, const Demand& demand, Millis now);
  void add(const Message& message);
  void add(const Id& id, const Flight& flight);
  // A stale message will be parked and not sent, so it gives back its share of its route's rate.
  void refund_if_stale(const Message& message, Millis now);
  // Returns the flight, if there was one, so that put_back can undo this.
  std::optional<Flight> remove(const Id& id);
  void put_back(const Id& id, const Flight& flight);

  const Flight* find(const Id& id) const;
  bool contains(const Id& id) const { return flights_.contains(id); }
  const std::unordered_map<Id, Flight, IdHash>& all() const { return flights_; }

 private:
  struct Bucket {
    double tokens = 1;
    Millis filled_at = 0;
  };

  void count(const Lane& lane, const Tally& change);

  std::unordered_map<Id, Flight, IdHash> flights_;
  std::map<Lane, Tally> by_lane_;
  std::map<std::string, Tally> by_vhost_;
  std::map<std::string, Bucket> buckets_;  // by route
};

}  // namespace tarry::store
