#include "daemon/proxy/consumers.hpp"

namespace tarry::proxy {
namespace {

using proto::Bytes;
using proto::Consume;
using proto::Method;

void set_prefetch(proto::Channel number, Channel& channel, std::uint16_t prefetch, net::Output& broker) {
  proto::write_qos(broker.buffer(), number, prefetch);
  channel.await(Method::kQosOk, false);
}

// With no reply: RabbitMQ 3 crashes a channel on which a cancel overtakes the consume-ok.
void start_again(proto::Channel number, Channel& channel, Bytes tag, const Channel::Consumer& consumer,
                 net::Output& broker) {
  const bool own_prefetch = consumer.prefetch != channel.prefetch;
  if (own_prefetch) set_prefetch(number, channel, consumer.prefetch, broker);
  const auto flags = static_cast<std::uint8_t>(consumer.flags | Consume::kNowait);
  Consume{consumer.queue, tag, flags, consumer.arguments}.write(broker.buffer(), number);
  if (own_prefetch) set_prefetch(number, channel, channel.prefetch, broker);
}

}  // namespace

void pass_qos(Channel& channel, const proto::Frame& frame, net::Output& broker) {
  proto::Reader reader(frame.payload);
  reader.u32();  // a size, which the broker does not support
  const std::uint16_t prefetch = reader.u16();
  if (const bool whole_channel = reader.u8() & 1U; !whole_channel) channel.prefetch = prefetch;
  channel.await(Method::kQosOk, true);
  broker.forward(frame.whole);
}

void pass_consume(Channel& channel, const proto::Frame& frame, net::Output& broker) {
  const Consume consume = Consume::read(frame.payload);
  const Channel::Consumer consumer{std::string(consume.queue), std::string(consume.arguments), consume.flags,
                                   channel.prefetch};
  channel.acks_by_hand |= !(consume.flags & Consume::kNoAck);
  if (!(consume.flags & Consume::kNowait)) {
    const auto remember = [&channel, consumer](Bytes reply) {
      channel.consumers[std::string(proto::Reader(reply).short_text())] = consumer;
    };
    channel.await(Method::kConsumeOk, true, remember).consumer = consume.consumer;
  } else if (!consume.consumer.empty()) {
    channel.consumers[std::string(consume.consumer)] = consumer;
  }
  broker.forward(frame.whole);
}

// The broker answers for a suspended consumer too, although it no longer knows it.
void pass_cancel(Channel& channel, const proto::Frame& frame, net::Output& broker) {
  proto::Reader reader(frame.payload);
  const std::string tag(reader.short_text());
  channel.reply_address.forget();
  channel.consumers.erase(tag);
  for (Channel::Awaited& earlier : channel.awaited)
    if (earlier.reply == Method::kConsumeOk && earlier.consumer == tag) earlier.then = nullptr;
  if (const bool nowait = reader.u8() & 1U; !nowait) channel.await(Method::kCancelOk, true).consumer = tag;
  broker.forward(frame.whole);
}

bool steer_consumers(proto::Channel number, Channel& channel, const Standstill* standstill, net::Output& broker) {
  bool any = false;
  for (auto& [tag, consumer] : channel.consumers) {
    const bool suspend = standstill && standstill->queues.contains(consumer.queue);
    if (suspend != consumer.suspended && channel.takes_methods()) {
      consumer.suspended = suspend;
      if (suspend) {
        proto::write_cancel(broker.buffer(), number, tag);
        channel.await(Method::kCancelOk, false).consumer = tag;
      } else {
        start_again(number, channel, tag, consumer, broker);
      }
    }
    any |= consumer.suspended;
  }
  return any;
}

}  // namespace tarry::proxy
