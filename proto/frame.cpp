#include "proto/frame.hpp"

namespace tarry::proto {

std::optional<Frame> read_frame(Bytes bytes, std::size_t frame_max) {
  if (bytes.size() < kFrameOverhead - 1) return std::nullopt;
  Reader reader(bytes);
  const FrameType type{reader.u8()};
  const Channel channel = reader.u16();
  const std::size_t size = reader.u32();
  if (type != FrameType::kMethod && type != FrameType::kHeader && type != FrameType::kBody &&
      type != FrameType::kHeartbeat)
    throw Malformed("unknown frame type " + std::to_string(static_cast<int>(type)));
  // RabbitMQ forgives clients that leave the overhead out of the count, so tarry must too.
  if (size > frame_max)
    throw Malformed("frame of " + std::to_string(size) + " bytes is larger than frame_max " +
                    std::to_string(frame_max));
  if (bytes.size() < size + kFrameOverhead) return std::nullopt;

  Reader payload(reader.take(size));
  if (reader.u8() != kFrameEnd) throw Malformed("frame does not end with the frame-end byte");
  const Method method = type == FrameType::kMethod ? Method{payload.u32()} : Method::kNone;
  return Frame{type, channel, method, payload.rest(), reader.since(bytes)};
}

}  // namespace tarry::proto
