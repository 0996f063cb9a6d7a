// tarry's headers: reading every spelling that clients send, and writing what is released.
#pragma once

#include "proto/table.hpp"
#include "store/policy.hpp"

namespace tarry::intake {

inline constexpr proto::Bytes kDelay = "x-delay", kDeliverAt = "x-deliver-at", kKey = "x-delay-key",
                              kMode = "x-delay-mode", kCancel = "x-delay-cancel", kId = "x-delay-id",
                              kAttempt = "x-delay-attempt";
inline constexpr proto::Bytes kDirectReply = "amq.rabbitmq.reply-to";
// No queue or consumer has this name, since those that start with "amq." are the broker's to give.
inline constexpr proto::Bytes kNoQueue = "amq.tarry.probe";
// Larger numbers are read as this, which is beyond any max_delay, and safe to add to a time.
inline constexpr Millis kHugeMs = Millis{1} << 60;

// Its text names the header and says what to change.
struct BadHeader : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The first field of each name.
struct Headers {
  std::optional<proto::Value> delay, deliver_at, key, mode, cancel, id, attempt, cc, bcc;

  explicit Headers(proto::Bytes table);

  // All of these throw BadHeader.
  std::optional<Millis> delay_ms() const;       // nothing if negative or void
  std::optional<Millis> past_delay_ms() const;  // of a negative one
  std::optional<Millis> deliver_at_ms() const;
  std::string key_text() const;  // empty if there is none
  std::string cancel_text() const;
  bool keeps() const;
  std::int64_t attempts() const;
};

struct Rewrite {
  std::optional<Millis> negated_delay;
  std::optional<std::int64_t> attempt;
  bool drop_copies = false;  // CC and BCC
};

// The table as it is stored: without the headers that only steer tarry, and without x-delay-id.
std::string released_headers(proto::Bytes table, const Rewrite& rewrite);

}  // namespace tarry::intake
