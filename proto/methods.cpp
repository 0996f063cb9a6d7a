#include "proto/methods.hpp"

namespace tarry::proto {
namespace {

Bytes reply_name(Reply code) {
  switch (code) {
    case Reply::kSuccess:
      return "REPLY_SUCCESS";
    case Reply::kContentTooLarge:
      return "CONTENT_TOO_LARGE";
    case Reply::kConnectionForced:
      return "CONNECTION_FORCED";
    case Reply::kAccessRefused:
      return "ACCESS_REFUSED";
    case Reply::kNotFound:
      return "NOT_FOUND";
    case Reply::kPreconditionFailed:
      return "PRECONDITION_FAILED";
    case Reply::kFrameError:
      return "FRAME_ERROR";
    case Reply::kCommandInvalid:
      return "COMMAND_INVALID";
    case Reply::kChannelError:
      return "CHANNEL_ERROR";
    case Reply::kUnexpectedFrame:
      return "UNEXPECTED_FRAME";
    case Reply::kNotAllowed:
      return "NOT_ALLOWED";
    case Reply::kInternalError:
      break;
  }
  return "INTERNAL_ERROR";
}

// Many methods start with 16 reserved bits.
Reader after_ticket(Bytes payload) {
  Reader reader(payload);
  reader.u16();
  return reader;
}

}  // namespace

Bytes cut_to_short_text(Bytes text) {
  if (text.size() <= kMaxShortText) return text;
  std::size_t size = kMaxShortText;
  while (size > 0 && (static_cast<std::uint8_t>(text[size]) & 0xC0U) == 0x80U) --size;
  return text.substr(0, size);
}

Close Close::because(Reply code, Bytes detail, Method cause) {
  return {code, std::string(reply_name(code)).append(" - ").append(detail), cause};
}

Close Close::read(Bytes payload) {
  Reader reader(payload);
  return {Reply{reader.u16()}, std::string(reader.short_text()), Method{reader.u32()}};
}

void Close::write(std::string& out, Channel channel) const {
  write_method(out, channel, channel ? Method::kChannelClose : Method::kClose, [&](Writer& writer) {
    writer.u16(static_cast<std::uint16_t>(code)).short_text(cut_to_short_text(text));
    writer.u32(static_cast<std::uint32_t>(cause));
  });
}

Start Start::read(Bytes payload) {
  Reader reader(payload);
  reader.take(2);  // the protocol's version
  return {reader.long_text(), reader.long_text(), reader.long_text()};
}

void Start::write(std::string& out) const {
  write_method(out, 0, Method::kStart, [&](Writer& writer) {
    writer.u8(0).u8(9).long_text(server_properties).long_text(mechanisms).long_text(locales);
  });
}

StartOk StartOk::read(Bytes payload) {
  Reader reader(payload);
  return {reader.long_text(), reader.short_text(), reader.long_text(), reader.short_text()};
}

void StartOk::write(std::string& out) const {
  write_method(out, 0, Method::kStartOk, [&](Writer& writer) {
    writer.long_text(client_properties).short_text(mechanism).long_text(response).short_text(locale);
  });
}

Tune Tune::read(Bytes payload) {
  Reader reader(payload);
  return {reader.u16(), reader.u32(), reader.u16()};
}

void Tune::write(std::string& out, Method method) const {
  write_method(out, 0, method, [&](Writer& writer) { writer.u16(channel_max).u32(frame_max).u16(heartbeat_s); });
}

Tune Tune::within(const Tune& most) const {
  const auto lower = [](auto value, auto limit) { return value == 0 || value > limit ? limit : value; };
  return {lower(channel_max, most.channel_max), lower(frame_max, most.frame_max), heartbeat_s};
}

std::string as_declared(Bytes name) {
  std::string trimmed(name);
  std::erase_if(trimmed, [](char c) { return c == '\r' || c == '\n'; });
  return trimmed;
}

ExchangeDeclare ExchangeDeclare::read(Bytes payload) {
  Reader reader = after_ticket(payload);
  return {reader.short_text(), reader.short_text(), reader.u8(), reader.long_text()};
}

void ExchangeDeclare::write(std::string& out, Channel channel) const {
  write_method(out, channel, Method::kExchangeDeclare,
               [&](Writer& writer) { writer.u16(0).short_text(name).short_text(type).u8(flags).long_text(arguments); });
}

ExchangeDelete ExchangeDelete::read(Bytes payload) {
  Reader reader = after_ticket(payload);
  return {reader.short_text(), reader.u8()};
}

void ExchangeDelete::write(std::string& out, Channel channel) const {
  write_method(out, channel, Method::kExchangeDelete,
               [&](Writer& writer) { writer.u16(0).short_text(name).u8(flags); });
}

QueueDeclare QueueDeclare::read(Bytes payload) {
  Reader reader = after_ticket(payload);
  return {reader.short_text(), reader.u8(), reader.long_text()};
}

void QueueDeclare::write(std::string& out, Channel channel) const {
  write_method(out, channel, Method::kQueueDeclare,
               [&](Writer& writer) { writer.u16(0).short_text(name).u8(flags).long_text(arguments); });
}

QueueDeclareOk QueueDeclareOk::read(Bytes payload) {
  Reader reader(payload);
  return {reader.short_text(), reader.u32()};
}

QueueDelete QueueDelete::read(Bytes payload) {
  Reader reader = after_ticket(payload);
  return {reader.short_text(), reader.u8()};
}

void QueueDelete::write(std::string& out, Channel channel) const {
  write_method(out, channel, Method::kQueueDelete, [&](Writer& writer) { writer.u16(0).short_text(name).u8(flags); });
}

Bind Bind::read(const Frame& frame) {
  Reader reader = after_ticket(frame.payload);
  Bind bind{frame.method, reader.short_text(), reader.short_text(), reader.short_text()};
  bind.nowait = frame.method != Method::kQueueUnbind && (reader.u8() & 1U);
  bind.arguments = reader.long_text();
  return bind;
}

void Bind::write(std::string& out, Channel channel) const {
  write_method(out, channel, method, [&](Writer& writer) {
    writer.u16(0).short_text(destination).short_text(source).short_text(routing_key);
    if (method != Method::kQueueUnbind) writer.u8(nowait ? 1 : 0);
    writer.long_text(arguments);
  });
}

Consume Consume::read(Bytes payload) {
  Reader reader = after_ticket(payload);
  return {reader.short_text(), reader.short_text(), reader.u8(), reader.long_text()};
}

void Consume::write(std::string& out, Channel channel) const {
  write_method(out, channel, Method::kConsume, [&](Writer& writer) {
    writer.u16(0).short_text(queue).short_text(consumer).u8(flags).long_text(arguments);
  });
}

Get Get::read(Bytes payload) {
  Reader reader = after_ticket(payload);
  return {reader.short_text(), (reader.u8() & 1U) != 0};
}

Publish Publish::read(Bytes payload) {
  Reader reader = after_ticket(payload);
  Publish publish{reader.short_text(), reader.short_text()};
  const unsigned flags = reader.u8();
  publish.mandatory = flags & 1U;
  publish.immediate = flags & 2U;
  return publish;
}

void Publish::write(std::string& out, Channel channel) const {
  write_method(out, channel, Method::kPublish, [&](Writer& writer) {
    writer.u16(0).short_text(exchange).short_text(routing_key).u8((mandatory ? 1 : 0) | (immediate ? 2 : 0));
  });
}

Deliver Deliver::read(Bytes payload, Method method) {
  Reader reader(payload);
  if (method == Method::kDeliver) reader.short_text();  // the consumer's tag
  return {reader.u64(), (reader.u8() & 1U) != 0, reader.short_text(), reader.short_text()};
}

Confirm Confirm::read(const Frame& frame) {
  Reader reader(frame.payload);
  return {reader.u64(), (reader.u8() & 1U) != 0, frame.method == Method::kAck};
}

void Confirm::write(std::string& out, Channel channel) const {
  write_method(out, channel, ok ? Method::kAck : Method::kNack,
               [&](Writer& writer) { writer.u64(tag).u8(multiple ? 1 : 0); });
}

void write_open(std::string& out, Bytes vhost) {
  write_method(out, 0, Method::kOpen, [&](Writer& writer) { writer.short_text(vhost).short_text("").u8(0); });
}

void write_channel_open(std::string& out, Channel channel) {
  write_method(out, channel, Method::kChannelOpen, [](Writer& writer) { writer.short_text(""); });
}

void write_confirm_select(std::string& out, Channel channel) {
  write_method(out, channel, Method::kConfirmSelect, [](Writer& writer) { writer.u8(0); });
}

void write_qos(std::string& out, Channel channel, std::uint16_t prefetch) {
  write_method(out, channel, Method::kQos, [&](Writer& writer) { writer.u32(0).u16(prefetch).u8(0); });
}

void write_consume(std::string& out, Channel channel, Bytes queue, bool no_ack, Bytes consumer, Bytes arguments) {
  Consume{queue, consumer, no_ack ? Consume::kNoAck : std::uint8_t{0}, arguments}.write(out, channel);
}

void write_cancel(std::string& out, Channel channel, Bytes consumer) {
  write_method(out, channel, Method::kCancel, [&](Writer& writer) { writer.short_text(consumer).u8(0); });
}

}  // namespace tarry::proto
