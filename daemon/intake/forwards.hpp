// Recognises a released message that a consumer publishes again with its headers, after its client library has turned
// the negative x-delay into a positive one. The message's id carries a mark of the delay that it was held for.
#pragma once

#include "daemon/intake/headers.hpp"

namespace tarry::intake {

// For Message::id_mark.
std::uint32_t mark_of(Millis delay_ms, bool on_delayed_exchange);

enum class Forward : std::uint8_t {
  kNo,
  kUnsigned,   // x-delay is the negative number read as unsigned, as Bunny does
  kSameDelay,  // it was held on a delayed exchange, and x-delay is that delay again, as Spring makes it
};

// `delay_ms` is what the headers ask for.
Forward forward_in(const Headers& headers, Millis delay_ms);
// The delay that was meant, for Forward::kUnsigned.
Millis signed_again(Millis delay_ms);
// For a message that is held with this delay in its x-delay, which may be left over from an earlier hold.
std::uint32_t mark_for(const Headers& headers, Millis delay_ms, bool on_delayed_exchange, bool left_over);

}  // namespace tarry::intake
