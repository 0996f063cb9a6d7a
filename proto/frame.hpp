// AMQP 0-9-1 frames, and the numbers of the methods that tarry reads or writes.
#pragma once

#include <optional>

#include "proto/bytes.hpp"

namespace tarry::proto {

using Channel = std::uint16_t;

inline constexpr Bytes kProtocolHeader{"AMQP\0\0\x09\x01", 8};
inline constexpr Bytes kHeartbeatFrame{"\x08\0\0\0\0\0\0\xCE", 8};
inline constexpr std::size_t kFrameOverhead = 8;
inline constexpr std::size_t kMinFrameMax = 4096;
inline constexpr std::uint8_t kFrameEnd = 0xCE;

enum class FrameType : std::uint8_t { kMethod = 1, kHeader = 2, kBody = 3, kHeartbeat = 8 };

constexpr std::uint32_t method_number(std::uint32_t amqp_class, std::uint32_t method) {
  return amqp_class << 16 | method;
}

enum class Method : std::uint32_t {
  kNone = 0,
  kStart = method_number(10, 10),
  kStartOk = method_number(10, 11),
  kSecure = method_number(10, 20),
  kSecureOk = method_number(10, 21),
  kTune = method_number(10, 30),
  kTuneOk = method_number(10, 31),
  kOpen = method_number(10, 40),
  kOpenOk = method_number(10, 41),
  kClose = method_number(10, 50),
  kCloseOk = method_number(10, 51),
  kBlocked = method_number(10, 60),
  kUnblocked = method_number(10, 61),
  kUpdateSecret = method_number(10, 70),
  kUpdateSecretOk = method_number(10, 71),
  kChannelOpen = method_number(20, 10),
  kChannelOpenOk = method_number(20, 11),
  kChannelClose = method_number(20, 40),
  kChannelCloseOk = method_number(20, 41),
  kExchangeDeclare = method_number(40, 10),
  kExchangeDeclareOk = method_number(40, 11),
  kExchangeDelete = method_number(40, 20),
  kExchangeDeleteOk = method_number(40, 21),
  kExchangeBind = method_number(40, 30),
  kExchangeBindOk = method_number(40, 31),
  kExchangeUnbind = method_number(40, 40),
  kExchangeUnbindOk = method_number(40, 51),
  kQueueDeclare = method_number(50, 10),
  kQueueDeclareOk = method_number(50, 11),
  kQueueBind = method_number(50, 20),
  kQueueBindOk = method_number(50, 21),
  kQueueDelete = method_number(50, 40),
  kQueueDeleteOk = method_number(50, 41),
  kQueueUnbind = method_number(50, 50),
  kQueueUnbindOk = method_number(50, 51),
  kQos = method_number(60, 10),
  kQosOk = method_number(60, 11),
  kConsume = method_number(60, 20),
  kConsumeOk = method_number(60, 21),
  kCancel = method_number(60, 30),
  kCancelOk = method_number(60, 31),
  kPublish = method_number(60, 40),
  kReturn = method_number(60, 50),
  kDeliver = method_number(60, 60),
  kGet = method_number(60, 70),
  kGetOk = method_number(60, 71),
  kAck = method_number(60, 80),
  kReject = method_number(60, 90),
  kNack = method_number(60, 120),
  kConfirmSelect = method_number(85, 10),
  kConfirmSelectOk = method_number(85, 11),
  kTxSelect = method_number(90, 10),
  kTxSelectOk = method_number(90, 11),
  kTxCommit = method_number(90, 20),
  kTxCommitOk = method_number(90, 21),
  kTxRollback = method_number(90, 30),
  kTxRollbackOk = method_number(90, 31),
};

constexpr Method reply_to(Method request) {
  return request == Method::kExchangeUnbind ? Method::kExchangeUnbindOk
                                            : Method{static_cast<std::uint32_t>(request) + 1};
}

struct Frame {
  FrameType type;
  Channel channel;
  Method method;  // kNone unless it is a method frame
  Bytes payload;  // of a method frame: its arguments
  Bytes whole;    // as on the wire
};

// The frame at the start of `bytes`, or nothing while it is incomplete.
// Throws Malformed for one that is no frame or larger than `frame_max`, as soon as that shows.
std::optional<Frame> read_frame(Bytes bytes, std::size_t frame_max);

template <std::invocable<Writer&> Fill>
void write_frame(std::string& out, FrameType type, Channel channel, const Fill& fill) {
  Writer(out).u8(static_cast<std::uint8_t>(type)).u16(channel).sized(fill).u8(kFrameEnd);
}

template <std::invocable<Writer&> Fill>
void write_method(std::string& out, Channel channel, Method method, const Fill& arguments) {
  write_frame(out, FrameType::kMethod, channel,
              [&](Writer& writer) { arguments(writer.u32(static_cast<std::uint32_t>(method))); });
}

inline void write_method(std::string& out, Channel channel, Method method) {
  write_method(out, channel, method, [](Writer&) {});
}

}  // namespace tarry::proto
