// What all sessions share, and what each asks of whoever drives it.
#pragma once

#include "daemon/events.hpp"
#include "daemon/intake/intake.hpp"
#include "daemon/log.hpp"
#include "daemon/proxy/declares.hpp"
#include "daemon/storage/gate.hpp"
#include "daemon/upstream/prober.hpp"

namespace tarry::proxy {

struct Shared {
  const intake::Rules& rules;
  Events& events;
  storage::Gate gate;
  std::int64_t buffered_bytes = 0;
  std::uint64_t exchanges_deleted = 0;
  DeadLetterWatch dead_letters;
  log::Throttle refusals;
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
  virtual void ask_own_account(const std::string& vhost, std::vector<upstream::Prober::Asked> questions) = 0;
};

}  // namespace tarry::proxy
