// What the daemon counts as it works, and how it is doing. Both belong to the network thread.
#pragma once

#include <string_view>
#include <vector>

#include "daemon/refusal.hpp"
#include "store/message.hpp"

namespace tarry {

enum class Count : std::uint8_t {
  kAccepted,
  kReleased,
  kCancelled,
  kCancelMissed,
  kReplaced,
  kKeptOut,    // a publish dropped by `x-delay-mode: keep`
  kDropped,    // by a route's `unroutable: drop` or `nacked: drop`
  kBypassed,   // a delivery whose x-delay shows that it was published past tarry
  kHeldAgain,  // a held publish that carried x-delay-id
};

// Ignores everything unless overridden.
class Events {
 public:
  virtual ~Events() = default;

  // Called for every message, mostly with the same lane as last time.
  virtual void count(Count, const store::Lane&, std::int64_t /*messages*/) {}
  virtual void released_late(const store::Lane&, double /*seconds*/) {}
  virtual void release_failed(const store::Lane&, store::FailureKind) {}
  // The vhost and exchange are the client's text, and empty for a refused connection.
  virtual void refused(std::string_view /*vhost*/, std::string_view /*exchange*/, Reason) {}
  virtual void committed(double /*seconds*/) {}
};

struct Health {
  // A destination whose released messages the broker does not confirm.
  struct Stuck {
    std::shared_ptr<const store::Lane> lane;
    std::int64_t unconfirmed;
    Millis for_ms;
  };

  struct Inlet {
    std::string vhost, exchange;
    bool ready;            // it is declared, and tarry is connected to it
    std::int64_t waiting;  // in its queue, when tarry last asked
    std::string error;
  };

  bool broker_up = false;
  bool broker_blocked = false;
  std::string broker_error;  // why it is down or blocked
  bool store_writable = false;
  std::string store_error;
  std::int64_t free_disk_bytes = 0;
  bool disk_low = false;
  std::size_t client_connections = 0;
  std::size_t open_rights_checks = 0;
  std::int64_t release_bytes = 0;  // claimed, and not yet written to the broker
  std::vector<Stuck> stuck;
  std::vector<Inlet> inlets;

  bool ready() const { return broker_up && store_writable && !disk_low; }
};

}  // namespace tarry
