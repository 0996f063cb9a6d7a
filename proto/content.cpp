#include "proto/content.hpp"

namespace tarry::proto {
namespace {

constexpr std::uint16_t kBasicClass = 60;

// 0 for those that carry their own size.
constexpr std::size_t fixed_size(Property property) {
  if (property == Property::kDeliveryMode || property == Property::kPriority) return 1;
  return property == Property::kTimestamp ? 8 : 0;
}

}  // namespace

Properties::Properties(Bytes encoded) {
  Reader reader(encoded);
  flags_ = reader.u16();
  if (flags_ & 3U) throw Malformed("unknown property flags");
  for (std::uint8_t i = 0; i < kPropertyCount; ++i) {
    const Property property{i};
    if (!(flags_ & flag(property))) continue;
    if (property == Property::kHeaders)
      values_[i] = reader.long_text();
    else
      values_[i] = fixed_size(property) ? reader.take(fixed_size(property)) : reader.short_text();
  }
  if (!reader.done()) throw Malformed("bytes after the last property");
}

void Properties::write(Writer& writer) const {
  writer.u16(flags_);
  for (std::uint8_t i = 0; i < kPropertyCount; ++i) {
    const Property property{i};
    if (!(flags_ & flag(property))) continue;
    if (property == Property::kHeaders)
      writer.long_text(values_[i]);
    else if (fixed_size(property))
      writer.raw(values_[i]);
    else
      writer.short_text(values_[i]);
  }
}

std::string Properties::encoded() const {
  std::string out;
  out.reserve(headers().size() + 32);
  Writer writer(out);
  write(writer);
  return out;
}

ContentHeader ContentHeader::read(Bytes payload) {
  Reader reader(payload);
  if (reader.u16() != kBasicClass) throw Malformed("content header is not of class basic");
  reader.u16();
  const std::uint64_t body_size = reader.u64();
  return {body_size, reader.rest()};
}

void write_content(std::string& out, Channel channel, const Properties& properties, Bytes body, std::size_t frame_max) {
  const std::size_t start = out.size();
  write_frame(out, FrameType::kHeader, channel,
              [&](Writer& writer) { properties.write(writer.u16(kBasicClass).u16(0).u64(body.size())); });
  if (out.size() - start > frame_max) {
    out.resize(start);
    throw Malformed("its properties and headers do not fit frame_max " + std::to_string(frame_max));
  }
  const std::size_t piece = frame_max - kFrameOverhead;
  for (std::size_t at = 0; at < body.size(); at += piece)
    write_frame(out, FrameType::kBody, channel, [&](Writer& writer) { writer.raw(body.substr(at, piece)); });
}

}  // namespace tarry::proto
