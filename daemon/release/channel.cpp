#include "daemon/release/channel.hpp"

#include <algorithm>

namespace tarry::release {
namespace {

// A queue that owes a channel 32 confirms or more can stop its credit. The broker then reads at least 200 further
// messages on that channel, and after those, nothing on the whole connection. These two stay well short of both.
constexpr std::size_t kHarmlessUnconfirmed = 16, kCredit = 128;
constexpr Millis kKeepNackingChannelMs = 1000;
constexpr std::size_t kSlowToArrive = 128 << 10;

bool is_ending(const Channel& channel, Millis now) {
  return channel.state == Channel::State::kClosing ||
         (channel.nacked && !channel.sent.empty() && now - channel.opened_at >= kKeepNackingChannelMs);
}

}  // namespace

// A channel's first publish to a quorum queue waits for the leader, and all behind it with it. Taking turns also leaves
// no doubt whose message the broker has refused.
bool Seat::usable(Millis now) const {
  return !is_ending(channel, now) && (channel.sent.empty() || channel.all_routed() || last_tag == channel.last_tag);
}

bool Seat::waits_for_queues() const { return channel.silent && last_tag <= channel.routed_tag; }

bool Seat::may_have_healthy_queues() const {
  if (channel.quiet_ticks > 0 && !channel.all_routed()) return true;
  const auto oldest = std::ranges::find(channel.sent, this, [](const auto& entry) { return entry.second.seat; });
  return oldest != channel.sent.end() && oldest->first < highest_confirmed;
}

bool Channel::harmless() const { return sent.size() < kHarmlessUnconfirmed; }

bool Channel::within_credit() const {
  if (harmless() || last_tag - sent.begin()->first < kCredit) return true;
  return last_tag - std::next(sent.begin(), kHarmlessUnconfirmed - 1)->first < kCredit;
}

bool Channel::takes_another_user(Millis now) const {
  return (common || silent) && !seats.empty() && seats.back().unconfirmed > 0 && all_routed() &&
         !is_ending(*this, now) && within_credit();
}

bool Channel::hopeless(Millis now) const {
  // Healthy users keep a common channel from being silent, until they have used up its credit.
  if (common && all_routed() && !within_credit() && now - sent.rbegin()->second.at > kSilentMs) return true;
  if (quiet_ticks < 2) return false;  // the first asks the broker what it has routed
  // A large message may still be on its way over a slow link.
  const auto is_large = [](const auto& entry) { return entry.second.message.body_size > kSlowToArrive; };
  return now - published_at >= kStuckMs || std::none_of(sent.upper_bound(routed_tag), sent.end(), is_large);
}

}  // namespace tarry::release
