#include "daemon/rights/question.hpp"

#include "proto/table.hpp"

namespace tarry::rights {
namespace {

using proto::Bytes;
using proto::Property;

// The broker routes a publish even in a transaction that is rolled back. With the real key, that would blank a
// last-value exchange's entry, and on the default exchange send a direct reply.
constexpr Bytes kHarmlessKey = "tarry.probe";

// Every broker allows nine digits. Anything else is theirs to judge.
std::optional<Bytes> doubtful_expiration(const proto::Properties& properties) {
  const auto text = properties.get(Property::kExpiration);
  const bool plain =
      text && !text->empty() && text->size() <= 9 && text->find_first_not_of("0123456789") == Bytes::npos;
  return plain ? std::nullopt : text;
}

std::optional<Bytes> doubtful_mode(const proto::Properties& properties) {
  const auto mode = properties.get(Property::kDeliveryMode);
  return mode == "\x01" || mode == "\x02" ? std::nullopt : mode;
}

void write_copy_headers(proto::Writer& writer, const Subject& subject) {
  if (!subject.known.keys_matter || subject.properties.headers().find("CC") == Bytes::npos) return;
  for (proto::Reader reader(subject.properties.headers()); !reader.done();)
    if (const proto::Field field = proto::read_field(reader); field.name == "CC" || field.name == "BCC")
      writer.raw(field.whole);
}

}  // namespace

void Subject::write_identity(std::string& out) const {
  proto::Writer writer(out);
  writer.short_text(exchange).u32(known.incarnation);
  for (const auto& part :
       {known.keys_matter ? std::optional(routing_key) : std::nullopt, properties.get(Property::kUserId),
        doubtful_expiration(properties), doubtful_mode(properties)})
    part ? writer.u8(1).short_text(*part) : writer.u8(0);
  write_copy_headers(writer, *this);
}

void Question::write(std::string& out, proto::Channel channel, std::size_t frame_max) const {
  switch (kind) {
    case Kind::kPublish:
      proto::Publish{exchange, routing_key}.write(out, channel);
      return proto::write_content(out, channel, proto::Properties(properties), "", frame_max);
    case Kind::kExchangeExists:
      return proto::ExchangeDeclare{exchange, "", proto::ExchangeDeclare::kPassive}.write(out, channel);
    case Kind::kQueueExists:
      return proto::QueueDeclare{exchange, proto::QueueDeclare::kPassive}.write(out, channel);
    case Kind::kType:
      break;
  }
  // With this argument, the broker does not create the exchange if it is missing.
  std::string arguments;
  proto::Writer writer(arguments);
  proto::write_flag_field(writer, "alternate-exchange", false);
  proto::ExchangeDeclare{exchange, "topic", 0, arguments}.write(out, channel);
}

Question::Question(const Subject& subject)
    : exchange(subject.exchange), routing_key(subject.known.keys_matter ? subject.routing_key : kHarmlessKey) {
  std::string table;
  proto::Writer writer(table);
  proto::write_flag_field(writer, "x-tarry-probe", true);
  proto::write_flag_field(writer, "x-recent-history-no-store", true);
  write_copy_headers(writer, subject);
  proto::Properties asked;
  asked.set(Property::kHeaders, table);
  asked.set(Property::kAppId, "tarry");
  if (const auto user = subject.properties.get(Property::kUserId)) asked.set(Property::kUserId, *user);
  if (const auto expiration = doubtful_expiration(subject.properties)) asked.set(Property::kExpiration, *expiration);
  if (const auto mode = doubtful_mode(subject.properties)) asked.set(Property::kDeliveryMode, *mode);
  properties = asked.encoded();
}

}  // namespace tarry::rights
