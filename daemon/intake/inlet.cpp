#include "daemon/intake/inlet.hpp"

#include "config/settings.hpp"
#include "daemon/intake/deaths.hpp"
#include "daemon/log.hpp"
#include "proto/table.hpp"

namespace tarry::intake {
namespace {

using proto::Method;

constexpr proto::Channel kChannel = 2, kSecondChannel = 3;
constexpr Millis kDeclareEveryMs = 5000;

std::string queue_arguments() {
  std::string table;
  proto::Writer writer(table);
  // It is replicated, and keeps transient messages too.
  proto::write_text_field(writer, "x-queue-type", "quorum");
  // Of several sidecars only one reads it, so that a cancel cannot overtake its message.
  proto::write_flag_field(writer, "x-single-active-consumer", true);
  // RabbitMQ 4 would drop a message at the twentieth crash of tarry, and RabbitMQ 3 has no word for "never".
  proto::write_integer_field(writer, "x-delivery-limit", 1'000'000'000);
  // If a policy limits its length, it drops nothing that it has confirmed.
  proto::write_text_field(writer, "x-overflow", "reject-publish");
  return table;
}

}  // namespace

Inlet::Inlet(net::Output& broker, std::string name, upstream::Account& account, std::string vhost, store::Clock clock,
             Millis now)
    : broker_(broker), name_(std::move(name)), arrivals_(account, std::move(vhost), std::move(clock), now), now_(now) {
  proto::write_channel_open(broker_.buffer(), kChannel);
  proto::write_channel_open(broker_.buffer(), kSecondChannel);
  declare();
}

void Inlet::declare() {
  declaring_ = true;
  std::string arguments = queue_arguments();
  proto::Writer writer(arguments);
  // The broker leaves out the queue that a message has just expired in, although its binding matches.
  proto::write_text_field(writer, "x-dead-letter-exchange", name_);
  proto::write_text_field(writer, "x-dead-letter-routing-key", kExpiredKey);
  std::string& out = broker_.buffer();
  // The queue comes first, so that the exchange is never long without it.
  proto::QueueDeclare{name_, proto::QueueDeclare::kDurable, arguments}.write(out, kChannel);
  proto::ExchangeDeclare{name_, "topic", proto::ExchangeDeclare::kDurable}.write(out, kChannel);
  proto::Bind{Method::kQueueBind, name_, name_, "#"}.write(out, kChannel);
}

void Inlet::declare_second_queue() {
  const std::string queue = config::expired_queue_of(name_);
  proto::QueueDeclare{queue, proto::QueueDeclare::kDurable, queue_arguments()}.write(broker_.buffer(), kSecondChannel);
  proto::Bind{Method::kQueueBind, queue, name_, kExpiredKey}.write(broker_.buffer(), kSecondChannel);
}

void Inlet::finish_declares() {
  tested_ = may_read();
  declared_ = true;
  declaring_ = false;
  declared_at_ = now_;
  if (waiting() > 0) arrivals_.prepare();
}

bool Inlet::take(const proto::Frame& frame) {
  const bool second = frame.channel == kSecondChannel;
  if (!second && (frame.channel != kChannel || frame.method == Method::kChannelClose)) return false;
  if (frame.method == Method::kQueueDeclareOk) {
    (second ? expired_ : waiting_) = proto::QueueDeclareOk::read(frame.payload).messages;
  } else if (frame.method == Method::kQueueBindOk && !second && has_second_queue_) {
    declare_second_queue();
  } else if (frame.method == Method::kQueueBindOk) {
    finish_declares();
  } else if (frame.method == Method::kChannelClose) {
    proto::write_method(broker_.buffer(), kSecondChannel, Method::kChannelCloseOk);
    log::warn(
        fmt::format("messages with an expiration can expire in the inlet '{}' until tarry is restarted with the right "
                    "that it lacks: {}",
                    name_, proto::Close::read(frame.payload).text));
    has_second_queue_ = false;
    expired_ = 0;
    finish_declares();
  }
  return true;
}

void Inlet::tick(Millis now) {
  now_ = now;
  arrivals_.tick(now);
  if (!declaring_ && (expired_ > 0 || now - declared_at_ >= kDeclareEveryMs)) declare();
}

std::string Inlet::queue_to_read() const { return expired_ > 0 ? config::expired_queue_of(name_) : name_; }

}  // namespace tarry::intake
