// What the API asks of the core beside the store. It belongs to the network thread.
#pragma once

#include "daemon/proxy/standstill.hpp"
#include "store/store.hpp"

namespace tarry {

class Controls {
 public:
  virtual ~Controls() = default;

  // Returns whether every sidecar goes by it yet. It may be called until they do.
  virtual bool remember_delayed(const store::DelayedExchange& exchange) = 0;
  // Replaces the vhost's standstill. It ends by itself.
  virtual void stand_still(const std::string& vhost, proxy::Standstill standstill, Millis for_ms) = 0;
  // What the standstill waits for, if anything.
  virtual std::optional<std::string> still_moving(const std::string& vhost) const = 0;
};

}  // namespace tarry
