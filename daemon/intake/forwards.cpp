#include "daemon/intake/forwards.hpp"

#include "store/id.hpp"

namespace tarry::intake {
namespace {

constexpr Millis k32Bits = Millis{1} << 32;
// The ids of format 1 have no mark. Their stamp is that of the commit, which came at most this long after the publish.
constexpr Millis kCommitWithinMs = 10'000;

std::optional<store::Id> id_in(const Headers& headers) {
  return headers.id ? store::Id::parse(headers.id->text().value_or("")) : std::nullopt;
}

bool was_held_for(const store::Id& id, Millis delay_ms) {
  const Millis after_commit_ms = id.first_due - id.stamp_ns / 1'000'000;
  return id.mark() == mark_of(delay_ms, false) || id.mark() == mark_of(delay_ms, true) ||
         (after_commit_ms <= delay_ms + 1 && delay_ms <= after_commit_ms + kCommitWithinMs);
}

}  // namespace

// Two delays have one mark by accident once in sixteen million times. It is stored in ids, so it must not change.
std::uint32_t mark_of(Millis delay_ms, bool on_delayed_exchange) {
  const auto number = static_cast<std::uint64_t>(2 * delay_ms + on_delayed_exchange + 1);
  return std::max(static_cast<std::uint32_t>(number * 0x9E3779B97F4A7C15 >> (64 - store::Id::kMarkBits)), 1U);
}

Forward forward_in(const Headers& headers, Millis delay_ms) {
  const auto id = id_in(headers);
  if (!id) return Forward::kNo;
  if (delay_ms >= kHugeMs || (delay_ms >= k32Bits / 2 && delay_ms < k32Bits && was_held_for(*id, k32Bits - delay_ms)))
    return Forward::kUnsigned;
  return id->mark() == mark_of(delay_ms, true) ? Forward::kSameDelay : Forward::kNo;
}

Millis signed_again(Millis delay_ms) { return delay_ms < k32Bits ? k32Bits - delay_ms : delay_ms; }

std::uint32_t mark_for(const Headers& headers, Millis delay_ms, bool on_delayed_exchange, bool left_over) {
  const auto id = left_over ? id_in(headers) : std::nullopt;
  return mark_of(delay_ms, on_delayed_exchange || (id && id->mark() == mark_of(delay_ms, true)));
}

}  // namespace tarry::intake
