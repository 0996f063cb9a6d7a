#include "daemon/intake/inlet.hpp"

#include "config/settings.hpp"
#include "daemon/log.hpp"
#include "proto/content.hpp"
#include "proto/table.hpp"

namespace tarry::intake {
namespace {

using proto::Bytes;
using proto::Method;

constexpr proto::Channel kChannel = 2, kSecondChannel = 3;
constexpr Millis kDeclareEveryMs = 5000;
constexpr Bytes kExpiredKey = "amq.tarry.expired";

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

Bytes bytes_of(Bytes table, Bytes name) { return proto::find_field(table, name).value_or(proto::Value{'V'}).bytes; }

// Without what the broker has added for the death in this queue. It has removed CC, whose keys are `copies`.
std::string headers_before_death(Bytes headers, Bytes queue, Bytes earlier_deaths, Bytes copies) {
  const bool was_first = bytes_of(headers, "x-first-death-queue") == queue;
  std::string table;
  proto::Writer writer(table);
  for (proto::Reader reader(headers); !reader.done();) {
    const proto::Field field = proto::read_field(reader);
    if (field.name != "x-death" && !field.name.starts_with("x-last-death-") &&
        !(was_first && field.name.starts_with("x-first-death-")))
      writer.raw(field.whole);
  }
  if (!earlier_deaths.empty()) writer.short_text("x-death").u8('A').long_text(earlier_deaths);
  if (!copies.empty()) writer.short_text("CC").u8('A').long_text(copies);
  return table;
}

}  // namespace

Inlet::Inlet(net::Output& broker, std::string name, Millis now) : broker_(broker), name_(std::move(name)), now_(now) {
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
  declared_ = true;
  declaring_ = false;
  declared_at_ = now_;
}

bool Inlet::take(const proto::Frame& frame) {
  const bool second = frame.channel == kSecondChannel;
  if (!second && (frame.channel != kChannel || frame.method == Method::kChannelClose)) return false;
  if (frame.method == Method::kQueueDeclareOk) {
    (second ? expired_ : waiting_) = proto::QueueDeclareOk::read(frame.payload).messages;
  } else if (frame.method == Method::kQueueBindOk) {
    !second&& has_second_queue_ ? declare_second_queue() : finish_declares();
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
  if (!declaring_ && (expired_ > 0 || now - declared_at_ >= kDeclareEveryMs)) declare();
}

std::string Inlet::queue_to_read() const { return expired_ > 0 ? config::expired_queue_of(name_) : name_; }

std::optional<Unexpired> undo_expiry(Bytes routing_key, Bytes encoded, Bytes inlet) try {
  if (routing_key != kExpiredKey) return std::nullopt;
  proto::Properties properties(encoded);
  proto::Reader deaths(bytes_of(properties.headers(), "x-death"));
  const Bytes death = proto::read_value(deaths).bytes;
  if (bytes_of(death, "queue") != inlet) return std::nullopt;
  proto::Reader keys(bytes_of(death, "routing-keys"));
  const Bytes key = proto::read_value(keys).bytes.substr(0, proto::kMaxShortText);
  const std::string headers = headers_before_death(properties.headers(), inlet, deaths.rest(), keys.rest());
  properties.set(proto::Property::kHeaders, headers);
  if (const Bytes expiration = bytes_of(death, "original-expiration"); !expiration.empty())
    properties.set(proto::Property::kExpiration, expiration);
  return Unexpired{std::string(bytes_of(death, "exchange")), std::string(key), properties.encoded()};
} catch (const proto::Malformed&) {
  return std::nullopt;
}

}  // namespace tarry::intake
