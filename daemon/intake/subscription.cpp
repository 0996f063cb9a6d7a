#include "daemon/intake/subscription.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace tarry::intake {
namespace {

constexpr proto::Channel kChannel = 1;
// All that is prefetched must be stored at a stop, or on a disk that has run low.
constexpr std::uint64_t kPrefetchMessages = 256, kPrefetchMessagesWithNoLimit = 2048, kPrefetchBytes = 8 << 20;
constexpr Millis kWidenAfterMs = 1000;
// By then a queue has used the credit that it was given, if it has the messages.
constexpr Millis kCreditSpentMs = 300;

}  // namespace

Subscription::Subscription(net::Output& broker, std::string queue, bool has_delivery_limit)
    : broker_(broker), queue_(std::move(queue)), has_delivery_limit_(has_delivery_limit) {
  proto::write_channel_open(broker_.buffer(), kChannel);
}

std::uint16_t Subscription::prefetch_for(bool redelivered, const proto::ContentHeader& header) const {
  // What a quorum queue has had back comes first, and is taken singly, so that the next crash spares the rest.
  if (has_delivery_limit_ && redelivered && header.properties.find("x-delivery-count") != proto::Bytes::npos) return 1;
  const std::uint64_t fit = kPrefetchBytes / (header.body_size + header.properties.size() + 1);
  const std::uint64_t most = has_delivery_limit_ ? kPrefetchMessages : kPrefetchMessagesWithNoLimit;
  return static_cast<std::uint16_t>(std::bit_floor(std::clamp<std::uint64_t>(fit, 1, most)));
}

void Subscription::on_delivered(std::uint64_t tag, bool redelivered, const proto::ContentHeader& header, Millis now) {
  delivered_ = tag;
  const std::uint16_t fitting = prefetch_for(redelivered, header);
  if (fitting > fitting_prefetch_ && now < widen_at_) return;
  fitting_prefetch_ = fitting;
  widen_at_ = now + kWidenAfterMs;
}

void Subscription::on_cancel_ok() {
  cancelling_ = false;
  delivered_to_earlier_ = delivered_;
}

void Subscription::steer(bool wanted, Millis now) {
  const std::uint16_t prefetch = wanted ? fitting_prefetch_ : 0;
  if (!consumer_fits(prefetch) && !cancelling_ && deliveries_have_ceased(now)) replace_consumer(prefetch, now);
  // An ack brings more deliveries, and a quorum queue takes back those that cross a cancel. So acks wait for it.
  if (!consumer_fits(prefetch) || cancelling_ || acked_ == stored_) return;
  acked_ = stored_;
  proto::Confirm{acked_, true, true}.write(broker_.buffer(), kChannel);
  credited_at_ = now;
}

bool Subscription::consumer_fits(std::uint16_t prefetch) const {
  return prefetch == prefetch_ && (prefetch == 0 || consumed_queue_ == queue_);
}

bool Subscription::deliveries_have_ceased(Millis now) const {
  const std::uint64_t unacked = delivered_ - std::max(acked_, delivered_to_earlier_);
  return unacked >= prefetch_ || now - credited_at_ >= kCreditSpentMs;
}

// A consumer's prefetch cannot change. The new one starts first, since an auto-delete queue goes with its last.
void Subscription::replace_consumer(std::uint16_t prefetch, Millis now) {
  const std::string old_name = std::to_string(consumers_);
  if (prefetch > 0) {
    proto::write_qos(broker_.buffer(), kChannel, prefetch);
    proto::write_consume(broker_.buffer(), kChannel, queue_, false, std::to_string(++consumers_));
    consumed_queue_ = queue_;
    credited_at_ = now;
  }
  cancelling_ = std::exchange(prefetch_, prefetch) > 0;
  if (cancelling_) proto::write_cancel(broker_.buffer(), kChannel, old_name);
}

void Subscription::close_if_drained() {
  if (prefetch_ > 0 || cancelling_ || acked_ != delivered_ || std::exchange(closed_, true)) return;
  proto::Close{}.write(broker_.buffer(), kChannel);
}

}  // namespace tarry::intake
