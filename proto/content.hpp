// A message's properties, and the header and body frames that carry it.
#pragma once

#include <array>
#include <optional>

#include "proto/frame.hpp"

namespace tarry::proto {

// In wire order.
enum class Property : std::uint8_t {
  kContentType,
  kContentEncoding,
  kHeaders,
  kDeliveryMode,
  kPriority,
  kCorrelationId,
  kReplyTo,
  kExpiration,
  kMessageId,
  kTimestamp,
  kType,
  kUserId,
  kAppId,
  kClusterId,
};
inline constexpr std::size_t kPropertyCount = 14;

// Views of each property's bytes, without any leading size. Writing what was read gives the same bytes.
class Properties {
 public:
  Properties() = default;
  // From the flags and the property list. Throws Malformed.
  explicit Properties(Bytes encoded);

  std::optional<Bytes> get(Property property) const {
    return flags_ & flag(property) ? std::optional(values_[static_cast<std::size_t>(property)]) : std::nullopt;
  }
  Bytes headers() const { return get(Property::kHeaders).value_or(Bytes()); }
  void set(Property property, Bytes value) {
    flags_ |= flag(property);
    values_[static_cast<std::size_t>(property)] = value;
  }

  void write(Writer& writer) const;
  std::string encoded() const;

 private:
  static std::uint16_t flag(Property property) { return 0x8000U >> static_cast<unsigned>(property); }

  std::uint16_t flags_ = 0;
  std::array<Bytes, kPropertyCount> values_;
};

// What a header frame takes besides the properties.
inline constexpr std::size_t kContentHeaderOverhead = kFrameOverhead + 12;

struct ContentHeader {
  std::uint64_t body_size;
  Bytes properties;

  static ContentHeader read(Bytes payload);
};

// The header frame, and the body split for `frame_max`.
// Throws Malformed, having written nothing, if the header does not fit: it cannot be split.
void write_content(std::string& out, Channel channel, const Properties& properties, Bytes body, std::size_t frame_max);

}  // namespace tarry::proto
