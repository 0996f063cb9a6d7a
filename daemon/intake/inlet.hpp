// An inlet's exchange, queue and binding, on the connection that reads it. They are declared again and again, in case
// someone deletes one.
#pragma once

#include "daemon/net/output.hpp"
#include "proto/methods.hpp"
#include "store/policy.hpp"

namespace tarry::intake {

class Inlet {
 public:
  static constexpr proto::Channel kChannel = 2;

  Inlet(net::Output& broker, std::string name, Millis now);

  void on_frame(const proto::Frame& frame);
  void tick(Millis now);

  bool declared() const { return declared_; }
  // How many messages were in the queue when it was last declared.
  std::int64_t waiting() const { return waiting_; }

 private:
  void declare();

  net::Output& broker_;
  std::string name_;
  Millis now_, declared_at_ = 0;
  bool declared_ = false, declaring_ = false;
  std::int64_t waiting_ = 0;
};

}  // namespace tarry::intake
