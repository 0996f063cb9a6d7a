// The arguments of the methods that tarry looks into. Each `read` takes a method frame's payload, returns views into
// it and throws Malformed; each `write` appends a whole frame.
#pragma once

#include "proto/frame.hpp"

namespace tarry::proto {

enum class Reply : std::uint16_t {
  kSuccess = 200,
  kContentTooLarge = 311,
  kConnectionForced = 320,
  kAccessRefused = 403,
  kNotFound = 404,
  kPreconditionFailed = 406,
  kFrameError = 501,
  kCommandInvalid = 503,
  kChannelError = 504,
  kUnexpectedFrame = 505,
  kNotAllowed = 530,
  kInternalError = 541,
};

// At most 255 bytes, cut at a character's edge.
Bytes cut_to_short_text(Bytes text);

// connection.close on channel 0, channel.close on any other. It owns its text.
struct Close {
  Reply code = Reply::kSuccess;
  std::string text;
  Method cause = Method::kNone;

  // Worded as RabbitMQ does: "NOT_FOUND - detail".
  static Close because(Reply code, Bytes detail, Method cause = Method::kNone);
  static Close read(Bytes payload);
  // Cuts the text to fit.
  void write(std::string& out, Channel channel) const;
};

struct Start {
  Bytes server_properties, mechanisms, locales;

  static Start read(Bytes payload);
  void write(std::string& out) const;
};

struct StartOk {
  Bytes client_properties, mechanism, response, locale;

  static StartOk read(Bytes payload);
  void write(std::string& out) const;
};

// tune and tune-ok. Zero means no limit, or no heartbeat.
struct Tune {
  std::uint16_t channel_max = 0;
  std::uint32_t frame_max = 0;
  std::uint16_t heartbeat_s = 0;

  static Tune read(Bytes payload);
  void write(std::string& out, Method method) const;
  // With its channel and frame limits no higher than those of `most`.
  Tune within(const Tune& most) const;
};
// The most that tarry agrees to.
inline constexpr Tune kMostTune{65535, 1 << 20};

// The broker drops line ends from the name in a declare or a delete.
std::string as_declared(Bytes name);

struct ExchangeDeclare {
  static constexpr std::uint8_t kPassive = 1, kDurable = 2, kAutoDelete = 4, kInternal = 8, kNowait = 16;
  Bytes name, type;
  std::uint8_t flags = 0;
  Bytes arguments;

  static ExchangeDeclare read(Bytes payload);
  void write(std::string& out, Channel channel) const;
};

struct ExchangeDelete {
  static constexpr std::uint8_t kNowait = 2;
  Bytes name;
  std::uint8_t flags = 0;

  static ExchangeDelete read(Bytes payload);
  void write(std::string& out, Channel channel) const;
};

struct QueueDeclare {
  static constexpr std::uint8_t kPassive = 1, kDurable = 2, kExclusive = 4, kNowait = 16;
  Bytes name;
  std::uint8_t flags = 0;
  Bytes arguments;

  static QueueDeclare read(Bytes payload);
  void write(std::string& out, Channel channel) const;
};

struct QueueDeclareOk {
  Bytes name;
  std::uint32_t messages;  // that are ready

  static QueueDeclareOk read(Bytes payload);
};

struct QueueDelete {
  static constexpr std::uint8_t kNowait = 4;
  Bytes name;
  std::uint8_t flags = 0;

  static QueueDelete read(Bytes payload);
  void write(std::string& out, Channel channel) const;
};

// The bind and unbind of a queue or an exchange.
struct Bind {
  Method method;
  Bytes destination, source, routing_key;
  bool nowait = false;
  Bytes arguments;

  static Bind read(const Frame& frame);
  void write(std::string& out, Channel channel) const;
};

struct Consume {
  static constexpr std::uint8_t kNoAck = 2, kNowait = 8;
  Bytes queue, consumer;
  std::uint8_t flags = 0;
  Bytes arguments;

  static Consume read(Bytes payload);
  void write(std::string& out, Channel channel) const;
};

struct Get {
  Bytes queue;
  bool no_ack;

  static Get read(Bytes payload);
};

struct Publish {
  Bytes exchange, routing_key;
  bool mandatory = false, immediate = false;

  static Publish read(Bytes payload);
  void write(std::string& out, Channel channel) const;
};

// basic.deliver or basic.get-ok.
struct Deliver {
  std::uint64_t tag;
  bool redelivered;
  Bytes exchange, routing_key;

  static Deliver read(Bytes payload, Method method = Method::kDeliver);
};

// basic.ack or basic.nack.
struct Confirm {
  std::uint64_t tag;
  bool multiple;
  bool ok;

  static Confirm read(const Frame& frame);
  void write(std::string& out, Channel channel) const;
  bool operator==(const Confirm&) const = default;
};

void write_open(std::string& out, Bytes vhost);
void write_channel_open(std::string& out, Channel channel);
void write_confirm_select(std::string& out, Channel channel);
void write_qos(std::string& out, Channel channel, std::uint16_t prefetch);
void write_consume(std::string& out, Channel channel, Bytes queue, bool no_ack, Bytes consumer = "",
                   Bytes arguments = "");
void write_cancel(std::string& out, Channel channel, Bytes consumer);

}  // namespace tarry::proto
