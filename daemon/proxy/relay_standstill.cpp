// How one connection comes to a standstill, and goes on afterwards.
#include "daemon/intake/headers.hpp"
#include "daemon/proxy/consumers.hpp"
#include "daemon/proxy/relay.hpp"

namespace tarry::proxy {

using proto::Method;

// An open transaction may finish first, since the broker has routed its publishes to queues that may be replaced.
bool Relay::stands_still() const {
  const Standstill* standstill = shared_.standstill(login_.vhost());
  return standstill && !standstill->only_consumers && std::ranges::none_of(channels_, [](const auto& entry) {
           return entry.second.open() && entry.second.uncommitted;
         });
}

bool Relay::waits_for_standstill(const proto::Frame& frame) const {
  const Standstill* standstill = shared_.standstill(login_.vhost());
  if (!standstill) return false;
  if (frame.method == Method::kGet && standstill->queues.contains(proto::Get::read(frame.payload).queue)) return true;
  if (frame.method == Method::kConsume && standstill->queues.contains(proto::Consume::read(frame.payload).queue))
    return true;
  return stands_still();
}

void Relay::follow_standstill() {
  const Standstill* standstill = shared_.standstill(login_.vhost());
  if (!standstill && !has_suspended_consumers_) return;
  has_suspended_consumers_ = false;
  const bool still = stands_still();
  for (auto& [number, channel] : channels_) {
    if (!channel.open()) continue;
    has_suspended_consumers_ |= steer_consumers(number, channel, standstill, broker_);
    if (!still || !channel.takes_methods() || !std::exchange(channel.may_be_unrouted, false)) continue;
    // Cancelling a consumer that does not exist changes nothing, and the answer comes when all before it is routed.
    proto::write_cancel(broker_.buffer(), number, intake::kNoQueue);
    channel.await(Method::kCancelOk, false).consumer = intake::kNoQueue;
  }
}

bool Relay::is_still() const {
  const Standstill* standstill = shared_.standstill(login_.vhost());
  if (!standstill) return true;
  const auto consumes = [&](const auto& entry) {
    return !entry.second.suspended && standstill->queues.contains(entry.second.queue);
  };
  const auto moves = [&](const auto& entry) {
    const Channel& channel = entry.second;
    if (!channel.open()) return channel.state != Channel::State::kTold;
    if (std::ranges::any_of(channel.consumers, consumes) || channel.awaits(Method::kConsumeOk, Method::kCancelOk))
      return true;
    return !standstill->only_consumers && (channel.may_be_unrouted || !channel.awaited.empty() || channel.held);
  };
  return std::ranges::none_of(channels_, moves) &&
         (standstill->only_consumers ||
          (stands_still() && publishes_.all_stored() && !publishes_.permits().waits_for_broker()));
}

}  // namespace tarry::proxy
