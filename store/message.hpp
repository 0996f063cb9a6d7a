#pragma once

#include <memory>

#include "store/id.hpp"

namespace tarry::store {

// Messages are read, ordered and skipped by lane. The exchange is the one that was published to.
struct Lane {
  std::string vhost, exchange, route;

  auto operator<=>(const Lane&) const = default;
};

// What failed releases have left on a message.
struct Failures {
  std::uint32_t attempts = 0;
  Millis scheduled = 0;   // when it was due before the first retry
  Millis failing_ms = 0;  // how much of retry_for is spent
  std::string last_error;

  bool operator==(const Failures&) const = default;
};

struct Message {
  Id id;
  Millis due = 0;  // of the next attempt
  std::shared_ptr<const Lane> lane;
  std::shared_ptr<const Policy> policy;  // null: the defaults
  std::string key;                       // empty: none
  std::string routing_key;
  std::string properties;  // AMQP's flags and property list, as they are released but for x-delay-id
  std::string body;
  Failures failures;
  bool parked = false;

  // Set by the store on what it returns.
  std::size_t body_size = 0;  // also where the body was left out
  std::int64_t place = 0;     // the store's own note of where it found the message
  bool in_flight = false;
  bool damaged = false;  // its stored bytes fail their checksum: only id, due, lane, failures and parked hold

  Position position() const { return {due, id}; }
  Millis scheduled() const { return failures.attempts ? failures.scheduled : due; }
  bool is_stale(Millis now) const { return rules().max_lateness_ms && now - scheduled() > rules().max_lateness_ms; }
  // Roughly what it takes in memory.
  std::size_t footprint() const { return sizeof(Message) + routing_key.size() + properties.size() + body.size(); }
  const Policy& rules() const;
  // Where it is released.
  const std::string& target_exchange() const { return rules().to.exchange ? *rules().to.exchange : lane->exchange; }
  const std::string& target_routing_key() const {
    return rules().to.routing_key ? *rules().to.routing_key : routing_key;
  }
  // Within which its key is unique: the vhost and exchange, and on the default exchange the routing key too.
  std::string key_scope() const;
};

}  // namespace tarry::store
