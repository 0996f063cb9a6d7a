#include "daemon/intake/inlet.hpp"

#include "proto/table.hpp"

namespace tarry::intake {
namespace {

using proto::Method;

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
  return table;
}

}  // namespace

Inlet::Inlet(net::Output& broker, std::string name, Millis now) : broker_(broker), name_(std::move(name)), now_(now) {
  proto::write_channel_open(broker_.buffer(), kChannel);
  declare();
}

void Inlet::declare() {
  declaring_ = true;
  std::string& out = broker_.buffer();
  // The queue comes first, so that the exchange is never long without it.
  proto::QueueDeclare{name_, proto::QueueDeclare::kDurable, queue_arguments()}.write(out, kChannel);
  proto::ExchangeDeclare{name_, "fanout", proto::ExchangeDeclare::kDurable}.write(out, kChannel);
  proto::Bind{Method::kQueueBind, name_, name_}.write(out, kChannel);
}

void Inlet::on_frame(const proto::Frame& frame) {
  if (frame.method == Method::kQueueDeclareOk) waiting_ = proto::QueueDeclareOk::read(frame.payload).messages;
  if (frame.method != Method::kQueueBindOk) return;
  declared_ = true;
  declaring_ = false;
  declared_at_ = now_;
}

void Inlet::tick(Millis now) {
  now_ = now;
  if (!declaring_ && now - declared_at_ >= kDeclareEveryMs) declare();
}

}  // namespace tarry::intake
