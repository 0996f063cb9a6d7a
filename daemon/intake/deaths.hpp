// The broker's record of where a message has been dead-lettered, in x-death, on the message's way through an inlet.
#pragma once

#include <optional>

#include "proto/bytes.hpp"

namespace tarry::intake {

// The routing key with which an inlet's queue dead-letters.
inline constexpr proto::Bytes kExpiredKey = "amq.tarry.expired";

// A message as it was published or dead-lettered to an inlet.
struct Received {
  std::string exchange, routing_key, properties;
  bool expired = false;  // in the inlet's queue
};

// These two leave a message that they cannot read as it is.
// Takes back what the inlet's own queue has done to it: its count of deliveries, and an expiry.
void undo_wait(Received& message, proto::Bytes inlet, bool redelivered);
// RabbitMQ 4 starts x-death anew after each publish, and so after each release, where the plugin let it count on. So a
// released message has a copy, which this adds to the deaths that have followed.
void keep_counting_deaths(Received& message);

}  // namespace tarry::intake
