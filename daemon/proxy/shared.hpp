// What all sessions share, and what each asks of whoever drives it.
#pragma once

#include "daemon/events.hpp"
#include "daemon/intake/intake.hpp"
#include "daemon/log.hpp"
#include "daemon/proxy/declares.hpp"
#include "daemon/proxy/standstill.hpp"
#include "daemon/proxy/topology.hpp"
#include "daemon/rights/desk.hpp"
#include "daemon/rights/exchanges.hpp"
#include "daemon/storage/delayed_exchanges.hpp"
#include "daemon/storage/gate.hpp"

namespace tarry::proxy {

struct Shared {
  struct Inlet {
    bool declared;
    std::string error;
  };

  const intake::Rules& rules;
  Events& events;
  storage::DelayedExchanges& delayed;
  storage::Gate gate;
  std::int64_t buffered_bytes = 0;
  rights::Exchanges exchanges;
  Topology topology;
  std::map<std::string, std::map<std::string, Inlet, std::less<>>>
      inlets;                                     // by vhost, and the exchange that they lead to
  std::map<std::string, Standstill> standstills;  // by vhost
  log::Throttle refusals, bypasses;
  std::uint64_t reloads = 0;

  // An exchange that has an inlet counts too.
  bool is_delayed(const std::string& vhost, proto::Bytes exchange) const {
    return delayed.type_of(vhost, exchange) || inlet(vhost, exchange);
  }
  bool is_an_inlet(const std::string& vhost, proto::Bytes exchange) const {
    return exchange.ends_with(config::kInletSuffix) &&
           inlet(vhost, exchange.substr(0, exchange.size() - config::kInletSuffix.size()));
  }
  // Both give null if there is none.
  const Inlet* inlet(const std::string& vhost, proto::Bytes exchange) const {
    const auto in_vhost = inlets.find(vhost);
    if (in_vhost == inlets.end()) return nullptr;
    const auto found = in_vhost->second.find(exchange);
    return found == in_vhost->second.end() ? nullptr : &found->second;
  }
  const Standstill* standstill(const std::string& vhost) const {
    const auto found = standstills.find(vhost);
    return found == standstills.end() ? nullptr : &found->second;
  }
};

// Answers never come before the call returns, nor after the session is gone.
class Host {
 public:
  virtual ~Host() = default;

  virtual std::int64_t now_us() const = 0;  // the store's clock
  // If it says so, the session is run again once there is room.
  virtual bool store_is_full() = 0;
  // Answered, in order, through Session::on_stored.
  virtual void store(std::vector<store::Change> changes) = 0;
  virtual std::shared_ptr<rights::Desk> desk_for(const std::string& vhost) = 0;
  // Runs the session, now that something that it waits for has come.
  virtual void wake() = 0;
};

}  // namespace tarry::proxy
