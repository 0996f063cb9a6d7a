#include "daemon/release/outbox.hpp"

#include <algorithm>

#include "daemon/invariant.hpp"

namespace tarry::release {
namespace {

using store::Message;

constexpr Millis kLongestUnsentMs = 400, kKeepIdleMs = 1000;
constexpr Millis kQuarantineMs = 60'000, kAfterEvictionMs = 4000;
constexpr int kMostQuadruplings = 3;
// A rationed destination has one unconfirmed message, and one more for each confirm up to this many.
constexpr std::size_t kRation = 8;
// A destination goes on past a stuck queue, for the sake of its other queues, until it reaches either of these.
constexpr std::size_t kMostLeftBehind = 128;
constexpr int kMostChannelsLeftBehind = 8;
// A connection that the broker has stopped reading keeps what was written to it, so only this much may be at risk.
constexpr std::size_t kLargestBeyondCredit = 128 << 10, kLargestShared = 1 << 20;

bool may_break_connection(const Message& message) { return message.failures.kind == Failure::Kind::kBrokeConnection; }

}  // namespace

void Outbox::add(Message message) {
  used_at_ = shared_.now;
  if (hold_) return shared_.settler.give_back(message);
  shared_.unsent_bytes += static_cast<std::int64_t>(message.footprint());
  unsent_.push_back({std::move(message), shared_.now});
  wake();
}

Message Outbox::take_unsent() {
  Message message = std::move(unsent_.front().message);
  unsent_.pop_front();
  shared_.unsent_bytes -= static_cast<std::int64_t>(message.footprint());
  return message;
}

void Outbox::wake() {
  if (!std::exchange(ready_, true)) shared_.ready.push_back(this);
}

void Outbox::advance() {
  ready_ = false;
  while (!unsent_.empty() && find_channel()) {
    Message message = take_unsent();
    if (shared_.settler.fail_if_unfit(message)) continue;
    ++unconfirmed_;
    connection_->sender().publish(*seat_, std::move(message));
  }
  // A backlog's connection is kept for the next batch, and given up at a tick.
  if (connection_ && unsent_.empty() && connection_->role() != Role::kBacklog && seat_->unconfirmed == 0) leave();
  if (hold_ && hold_->heard && shared_.now >= hold_->at_least_until && !waiting_ &&
      (!connection_ || has_room(0) || may_leave())) {
    hold_.reset();
    used_at_ = shared_.now;
    shared_.holds_changed = true;
  }
}

// Returns whether the first unsent message can go now.
bool Outbox::find_channel() {
  if (waiting_) return false;
  const std::size_t bytes = unsent_.front().message.body.size();
  if (connection_ && (!seat_->channel.within_credit() || (seat_->unconfirmed >= kRation && rationed())))
    backlog_until_ = shared_.now + kKeepIdleMs;
  if (bytes > kLargestShared) large_until_ = shared_.now + kKeepIdleMs;
  const Role role = wanted_role();
  std::deque<Outbox*>& others = shared_.waiting[index(role)];
  if (connection_) {
    const bool should_move = role != connection_->role() || connection_->outdated() || (!others.empty() && had_turn_);
    if (!should_move && has_room(bytes)) return true;
    const bool crowded_out =
        !seat_->channel.sent.empty() && !(seat_->usable(shared_.now) && seat_->channel.within_credit());
    if (!should_move && seat_->unconfirmed == 0 && !crowded_out)
      return false;  // the channel is closing, or the socket is full
    // While it waits for the answers that would let it move, it sends no more, unless they do not come.
    if (!may_leave()) return seat_->waits_for_queues() && has_room(bytes);
    leave();
  }
  if (Pool::Member* connection = others.empty() ? shared_.pool.find(role) : nullptr) {
    take_channel(*connection);
    return has_room(bytes);
  }
  waiting_ = true;
  others.push_back(this);
  return false;
}

Role Outbox::wanted_role() {
  if (may_break_connection(unsent_.front().message) && shared_.pool.can_have(Role::kSuspects)) return Role::kSuspects;
  const bool quarantined = shared_.now < quarantined_until_;
  if ((shared_.now < backlog_until_ || quarantined) && can_take(Role::kBacklog, quarantined)) return Role::kBacklog;
  return shared_.now < large_until_ && can_take(Role::kLarge, true) ? Role::kLarge : Role::kShared;
}

bool Outbox::can_take(Role role, bool may_wait) {
  if (connection_ && connection_->role() == role && !connection_->outdated()) return true;
  return (shared_.waiting[index(role)].empty() && shared_.pool.find(role)) ||
         (may_wait && shared_.pool.connecting(role));
}

bool Outbox::one_at_a_time() const {
  return suspects_ > 0 || connection_->role() == Role::kSuspects ||
         (!unsent_.empty() && may_break_connection(unsent_.front().message));
}

bool Outbox::rationed() const {
  return evictions_ > 0 || (seat_->channel.common && !shared_.pool.has_spare_channel(Role::kShared));
}

bool Outbox::has_room(std::size_t bytes) {
  if (!seat_->usable(shared_.now) || (one_at_a_time() && seat_->unconfirmed > 0)) return false;
  if (seat_->unconfirmed >= std::min(confirmed_ + 1, kRation) && rationed()) return false;
  const bool needs_credit = connection_->role() != Role::kBacklog || bytes > kLargestBeyondCredit;
  return (!needs_credit || seat_->channel.within_credit()) && connection_->has_output_room(bytes);
}

bool Outbox::may_leave() {
  if (seat_->unconfirmed == 0) return true;
  return seat_->waits_for_queues() && (seat_->may_have_healthy_queues() || one_at_a_time()) &&
         unconfirmed_ < kMostLeftBehind && channels_left_behind_ < kMostChannelsLeftBehind;
}

void Outbox::leave() {
  channels_left_behind_ += seat_->unconfirmed > 0;
  std::exchange(connection_, nullptr)->sender().leave(*std::exchange(seat_, nullptr));
}

void Outbox::take_channel(Pool::Member& connection) {
  require(!connection_, "a destination sends on one channel at a time");
  connection_ = &connection;
  seat_ = &shared_.pool.take_seat(connection, *this);
  had_turn_ = false;
}

void Outbox::stop_waiting(Pool::Member* connection) {
  waiting_ = false;
  if (connection) take_channel(*connection);
  wake();
}

void Outbox::tick() {
  // That its messages have lost their channel does not show that their queue has recovered.
  if (!in_doubt_ || !stuck_since_) stuck_since_ = stuck_at_this_tick_;
  stuck_at_this_tick_.reset();
  if (!unsent_.empty() && shared_.now - unsent_.front().since >= kLongestUnsentMs) give_back_unsent();
  if (connection_ && idle() && shared_.now >= backlog_until_) leave();
  if (!unsent_.empty() || hold_) wake();
}

void Outbox::give_back_unsent() {
  if (!unsent_.empty()) hold();
  while (!unsent_.empty()) shared_.settler.give_back(take_unsent());
}

void Outbox::hold() {
  if (hold_) return;
  hold_ = {shared_.demands_made + 1};
  shared_.holds_changed = true;
}

void Outbox::demands_heard(std::uint64_t count) {
  if (!hold_ || hold_->heard || count < hold_->demand) return;
  hold_->heard = true;
  wake();
}

void Outbox::quarantine() { quarantined_until_ = shared_.now + kQuarantineMs; }

bool Outbox::finished() const {
  return idle() && !connection_ && !hold_ && !ready_ && !waiting_ && shared_.now - used_at_ >= kKeepIdleMs &&
         shared_.now >= quarantined_until_;
}

void Outbox::note_end(bool in_doubt) {
  require(unconfirmed_ > 0, "each message ends once");
  used_at_ = shared_.now;
  had_turn_ = true;
  in_doubt_ = in_doubt;
  if (--unconfirmed_ == 0) channels_left_behind_ = 0;
}

void Outbox::delivered(const Message& message) {
  note_end(false);
  suspects_ -= suspects_ > 0;
  evictions_ = 0;
  ++confirmed_;
  shared_.settler.delivered(message);
}

void Outbox::failed(const Message& message, const Failure& failure) {
  note_end(false);
  suspects_ -= suspects_ > 0;
  if (failure.kind == Failure::Kind::kBrokeConnection && may_break_connection(message))
    shared_.culprits.push_back({message.lane});
  shared_.settler.failed(message, failure);
}

void Outbox::in_doubt(const Message& message, Doubt doubt) {
  note_end(true);
  suspects_ += doubt == Doubt::kSuspect;
  shared_.settler.give_back(message);
  hold();
  give_back_unsent();
  // At once it would only take a channel again, and each time it lost that, its queue would get one more copy.
  if (doubt != Doubt::kEvicted || hold_->at_least_until > shared_.now) return;
  hold_->at_least_until = shared_.now + (kAfterEvictionMs << 2 * std::min(evictions_++, kMostQuadruplings));
  confirmed_ = 0;
  stuck_since_ = stuck_since_.value_or(shared_.now);
}

void Outbox::channel_lost() {
  connection_ = nullptr;
  seat_ = nullptr;
  wake();
}

void Outbox::still_stuck(Millis since) { stuck_at_this_tick_ = std::min(since, stuck_at_this_tick_.value_or(since)); }

}  // namespace tarry::release
