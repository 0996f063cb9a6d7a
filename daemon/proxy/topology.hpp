// How exchanges and queues lead into each other, as far as declares and binds that crossed tarry have shown it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "proto/bytes.hpp"

namespace tarry::proxy {

class Topology {
 public:
  // Which exchanges of a vhost are delayed.
  struct Delayed {
    std::function<bool(proto::Bytes)> includes;
    std::uint64_t generation;  // changes with them
  };

  // These are for requests that the broker has agreed to.
  void queue_declared(proto::Bytes vhost, proto::Bytes queue, proto::Bytes dead_letter_exchange);
  // Or it has no dead-letter exchange.
  void queue_deleted(proto::Bytes vhost, proto::Bytes queue);
  void queue_bound(proto::Bytes vhost, proto::Bytes queue, proto::Bytes exchange, bool bound);
  // By a binding, or as its alternate exchange.
  void exchange_bound(proto::Bytes vhost, proto::Bytes destination, proto::Bytes source, bool bound);
  void exchange_deleted(proto::Bytes vhost, proto::Bytes exchange);

  bool gets_dead_letters(proto::Bytes vhost, proto::Bytes exchange) const;
  std::set<std::string> sources_of(proto::Bytes vhost, proto::Bytes exchange) const;
  // The delayed exchange into which a queue that this publish may reach dead-letters. Null if there is none.
  const std::string* delayed_after_death(proto::Bytes vhost, proto::Bytes exchange, proto::Bytes routing_key,
                                         const Delayed& delayed);

 private:
  using Names = std::set<std::string, std::less<>>;
  template <typename Value>
  using ByName = std::map<std::string, Value, std::less<>>;
  struct Queue {
    std::string dead_letter_exchange;
    Names sources;
  };
  struct Vhost {
    ByName<Queue> queues;   // only those that dead-letter
    ByName<Names> sources;  // by exchange
    // Derived from those two: for each exchange, what delayed_after_death gives.
    ByName<std::string> feeders;
    std::optional<std::uint64_t> derived_at;  // a generation of the delayed exchanges
  };

  Vhost* find(proto::Bytes vhost);
  Vhost& with_room(proto::Bytes vhost);
  void set(Vhost& vhost, Names& names, proto::Bytes name, bool present);
  static void derive(Vhost& vhost, const Delayed& delayed);

  ByName<Vhost> vhosts_;
  std::size_t added_ = 0;
};

}  // namespace tarry::proxy
