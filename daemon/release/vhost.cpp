#include "daemon/release/vhost.hpp"

#include <algorithm>

namespace tarry::release {

using store::Message;

Vhost::Vhost(const Surroundings& surroundings, std::string name, std::function<void()> changed, Millis now)
    : surroundings_(surroundings),
      name_(std::move(name)),
      changed_(std::move(changed)),
      pool_(surroundings.account, name_, *this, now),
      used_at_(now) {
  shared_.now = now;
}

void Vhost::send(std::span<Message> messages) {
  Outbox* outbox = nullptr;
  for (Message& message : messages) {
    charged_bytes_ += static_cast<std::int64_t>(message.footprint());
    if (settler_.fail_if_unfit(message)) continue;
    if (availability_.refused) {
      settler_.failed(message, Failure::from(Failure::Kind::kRefused, *pool_.down()));
      continue;
    }
    if (!outbox || outbox->destination() != message.destination()) outbox = &outbox_for(message.destination());
    outbox->add(std::move(message));
  }
  pool_changed();
}

Outbox& Vhost::outbox_for(const store::Destination& destination) {
  return outboxes_.try_emplace(destination, destination, shared_).first->second;
}

void Vhost::tick(Millis now, bool needed) {
  if (needed) used_at_ = now;
  shared_.now = now;
  if (availability_.blocked) blocked_at_ = now;
  settler_.tick(now);
  pool_.tick(now, needed);
  std::erase_if(outboxes_, [](const auto& entry) { return entry.second.finished(); });
  for (auto& [destination, outbox] : outboxes_) tick(outbox);
  if (!shared_.waiting[index(Role::kShared)].empty() && availability_.sends() && now - blocked_at_ > kSilentMs)
    pool_.make_room();
  pool_changed();
}

void Vhost::tick(Outbox& outbox) {
  outbox.tick();
  // Under an alarm nothing is confirmed, and no queue is to blame.
  const bool stuck =
      outbox.state() == Outbox::State::kStuck && (outbox.told_stuck || shared_.now - blocked_at_ >= kStuckMs);
  if (stuck == outbox.told_stuck || availability_.blocked) return;
  outbox.told_stuck = stuck;
  const std::string& exchange = outbox.destination().lane->exchange;
  stuck_warnings_.warn(shared_.now, [&] {
    if (!stuck) return fmt::format("exchange '{}' in vhost '{}' is no longer stuck", exchange, name_);
    return fmt::format(
        "exchange '{}' in vhost '{}' is stuck: a queue is not confirming, and {} released messages wait for it",
        exchange, name_, outbox.stuck_messages());
  });
}

void Vhost::pool_changed() {
  note_availability();
  for (const store::Destination& culprit : std::exchange(shared_.culprits, {})) outbox_for(culprit).quarantine();
  advance();
  const std::int64_t in_use = shared_.unsent_bytes + static_cast<std::int64_t>(pool_.flush());
  const std::int64_t freed_bytes = std::exchange(charged_bytes_, in_use) - in_use;
  // Settlements go first, so that a hold is not lifted before the store has what was given back.
  if (auto settlements = settler_.take(); !settlements.empty() || freed_bytes != 0)
    surroundings_.settle(std::move(settlements), freed_bytes);
  if (std::exchange(shared_.holds_changed, false)) changed_();
}

void Vhost::note_availability() {
  const Availability now{pool_.up(), pool_.refused(), pool_.blocked()};
  if (now == availability_) return;
  if (now.blocked && now.blocked != availability_.blocked) log::warn("the broker blocks release: " + *now.blocked);
  if (now.sends() && availability_.blocked) log::info("the broker no longer blocks release");
  availability_ = now;
  settler_.note_availability_changed();
  shared_.holds_changed = true;
  if (now.sends()) return;
  for (auto& [destination, outbox] : outboxes_) outbox.give_back_unsent();
}

void Vhost::advance() {
  do {
    for (Outbox* outbox : std::exchange(shared_.ready, {})) {
      if (!availability_.sends()) outbox->give_back_unsent();
      outbox->advance();
    }
  } while (std::ranges::any_of(kRoles, [&](Role role) { return hand_out_channel(role); }) || !shared_.ready.empty());
}

// The oldest and the newest in the line take turns. So none waits for ever, and one that comes after thousands that
// turn out to be stuck does not wait for them all.
bool Vhost::hand_out_channel(Role role) {
  std::deque<Outbox*>& waiting = shared_.waiting[index(role)];
  if (waiting.empty()) return false;
  Pool::Member* connection = pool_.find(role);
  const bool hopeless = role == Role::kSuspects ? !pool_.can_have(role) : !pool_.connecting(role);
  if (!connection && (role == Role::kShared || !hopeless)) return false;
  newest_first_ = !newest_first_;
  Outbox* outbox = newest_first_ ? waiting.back() : waiting.front();
  newest_first_ ? waiting.pop_back() : waiting.pop_front();
  outbox->stop_waiting(connection);
  return true;
}

void Vhost::add_to(store::Demand& demand) const {
  if (availability_.sends()) demand.vhosts.insert(name_);
  if (availability_.refused) demand.refused.insert(name_);
  for (const auto& [destination, outbox] : outboxes_)
    if (outbox.held()) demand.held.insert(destination);
}

void Vhost::demands_heard(std::uint64_t count) {
  for (auto& [destination, outbox] : outboxes_) outbox.demands_heard(count);
  if (!shared_.ready.empty()) pool_changed();
}

void Vhost::list_stuck(std::vector<Health::Stuck>& stuck) const {
  if (availability_.blocked) return;
  for (const auto& [destination, outbox] : outboxes_)
    if (outbox.state() == Outbox::State::kStuck)
      stuck.push_back({destination.lane, static_cast<std::int64_t>(outbox.stuck_messages()), outbox.stuck_ms()});
}

bool Vhost::idle() const {
  return std::ranges::all_of(outboxes_, [](const auto& entry) { return entry.second.idle(); });
}

}  // namespace tarry::release
