// An inlet's exchange, queues and bindings, on the connection that reads it. They are declared again and again, in case
// someone deletes one.
//
// A message's own expiration must not run out before its delay has. The broker cannot be told to ignore it, so what
// expires in the inlet's queue is dead-lettered into a second one, where it has none.
#pragma once

#include "daemon/intake/arrivals.hpp"

namespace tarry::intake {

class Inlet {
 public:
  Inlet(net::Output& broker, std::string name, upstream::Account& account, std::string vhost, store::Clock clock,
        Millis now);

  // Returns whether that is the end of the frame. The refusal of the inlet itself is left to the caller.
  bool take(const proto::Frame& frame);
  void tick(Millis now);

  const std::string& name() const { return name_; }
  bool declared() const { return declared_; }
  // It is declared, and it is known whether the stamps of the messages that wait can be trusted.
  bool may_read() const { return declared_ && (tested_ || !arrivals_.testing()); }
  const Arrivals& arrivals() const { return arrivals_; }
  // These two are as of the last declare.
  std::int64_t waiting() const { return waiting_ + expired_; }
  std::string queue_to_read() const;

 private:
  void declare();
  void declare_second_queue();
  void finish_declares();

  net::Output& broker_;
  std::string name_;
  Arrivals arrivals_;
  Millis now_, declared_at_ = 0;
  bool declared_ = false, declaring_ = false, has_second_queue_ = true;
  bool tested_ = false;  // reading has begun, and waits for no later test
  std::int64_t waiting_ = 0, expired_ = 0;
};

}  // namespace tarry::intake
