// What a route decides about a message's release. It is resolved at publish and stored with the message.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tarry {

// A duration, or a time as UTC since 1970.
using Millis = std::int64_t;

}  // namespace tarry

namespace tarry::store {

enum class Remedy : std::uint8_t { kRetry, kPark, kDrop };

// A part left out stays as it was published.
struct Target {
  std::optional<std::string> exchange, routing_key;

  bool operator==(const Target&) const = default;
};

struct Policy {
  Target to;
  Millis max_lateness_ms = 0;  // 0: none
  Remedy unroutable = Remedy::kRetry;
  Remedy nacked = Remedy::kRetry;

  bool operator==(const Policy&) const = default;
};

}  // namespace tarry::store
