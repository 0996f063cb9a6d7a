// A client's consumers, remembered so that they can outlast their queue: for a standstill they are cancelled on the
// broker and then started again, and the client hears of neither.
#pragma once

#include "daemon/proxy/channel.hpp"
#include "daemon/proxy/standstill.hpp"

namespace tarry::proxy {

// For the client's basic.qos, basic.consume and basic.cancel.
void pass_qos(Channel& channel, const proto::Frame& frame, net::Output& broker);
void pass_consume(Channel& channel, const proto::Frame& frame, net::Output& broker);
void pass_cancel(Channel& channel, const proto::Frame& frame, net::Output& broker);

// Suspends those that the standstill names, and starts the others again. Returns whether any is suspended.
bool steer_consumers(proto::Channel number, Channel& channel, const Standstill* standstill, net::Output& broker);

}  // namespace tarry::proxy
