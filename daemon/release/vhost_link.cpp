#include "daemon/release/vhost_link.hpp"

#include <algorithm>
#include <utility>

namespace tarry::release {
namespace {

using store::Message;
using store::Settlement;

constexpr proto::Channel kProbeChannel = 1;
// A broker stops reading a whole connection when one channel has used up its credit of at least 200 messages, as it
// does behind a queue that is stuck. Below that, one exchange cannot hold up the others.
constexpr std::size_t kSharedWindow = 128;
constexpr std::size_t kMostBacklogLinks = 4;
constexpr Millis kKeepSideLinkMs = 10'000;
constexpr Millis kRenewProbesMs = 1000;
constexpr Millis kRetryMs = 500, kRetryUnneededMs = 10'000;

}  // namespace

VhostLink::VhostLink(const Surroundings& surroundings, const std::string& vhost, std::function<void()> changed)
    : surroundings_(surroundings),
      vhost_(vhost),
      changed_(std::move(changed)),
      link_(surroundings.account, vhost, "release", *this) {}

void VhostLink::tick(Millis now, bool needed) {
  if (needed || now_ == 0) used_at_ = now;
  now_ = now;
  // Each refusal is an error in the broker's log.
  link_.set_retry_ms(vhost_refused() && !needed ? kRetryUnneededMs : kRetryMs);
  link_.tick(now);
  if (link_.up() && now - renewed_at_ >= kRenewProbesMs) {
    renewed_at_ = now;
    prober_->renew();
  }
  if (link_.up()) sender_->nudge();
  for (SideLink& side : sides_) side.tick(now);
  if (isolated_.empty()) sides_.remove_if([&](const SideLink& side) { return side.unused_ms(now) > kKeepSideLinkMs; });
  flush();
}

void VhostLink::send(Message message) {
  if (message.damaged)
    failed(message, {Failure::Kind::kUnreadable, "unreadable: its stored bytes fail their checksum"});
  else if (message.policy && message.is_stale(store_now()))
    failed(message, {Failure::Kind::kStale,
                     fmt::format("stale: {} ms late, beyond max_lateness", store_now() - message.scheduled())});
  else if (link_.up())
    dispatch(std::move(message));
  else if (vhost_refused())
    failed(message, {Failure::Kind::kRefused, "530 " + down_->text});
  else
    given_back(message);
}

void VhostLink::dispatch(Message message) {
  if (may_break_connection(message)) {
    isolated_.push_back(std::move(message));
    return;
  }
  for (SideLink& side : sides_)
    if (message.failures.attempts == 0 && side.exchange == message.target_exchange())
      return side.send(std::move(message));
  sender_->send(std::move(message));
}

void VhostLink::take_backlog(const std::string& exchange, std::deque<Message>& waiting) {
  const auto for_backlogs = [](const SideLink& side) { return !side.alone(); };
  auto side = std::ranges::find_if(sides_, [](const SideLink& one) { return !one.alone() && one.idle(); });
  if (side == sides_.end()) {
    if (std::cmp_greater_equal(std::ranges::count_if(sides_, for_backlogs), kMostBacklogLinks)) return;
    side = sides_.emplace(sides_.end(), surroundings_.account, vhost_, false, static_cast<SideLink::Owner&>(*this));
  }
  side->want(now_);
  if (!side->up()) return;
  side->exchange = exchange;
  for (Message& message : std::exchange(waiting, {})) side->send(std::move(message));
}

// If no connection of their own can be had, they share after all.
void VhostLink::send_isolated() {
  auto side = std::ranges::find_if(sides_, &SideLink::alone);
  if (side == sides_.end())
    side = sides_.emplace(side, surroundings_.account, vhost_, true, static_cast<SideLink::Owner&>(*this));
  if (link_.up()) side->want(now_);
  if (side->connecting()) return;
  for (Message& message : std::exchange(isolated_, {})) {
    if (side->up())
      side->send(std::move(message));
    else
      link_.up() ? sender_->send(std::move(message)) : given_back(message);
  }
}

void VhostLink::side_changed(SideLink& side, bool lost) {
  // What it gave back must not be overtaken on the shared link, so that starts afresh too.
  if (lost && !side.alone() && link_.up())
    link_.client().close({proto::Reply::kConnectionForced, "a connection that carried a backlog was lost"});
  on_quiet();
}

bool VhostLink::idle() const {
  return early_.empty() && isolated_.empty() && std::ranges::all_of(sides_, &SideLink::idle) &&
         (!link_.up() || (sender_->idle() && prober_->idle()));
}

void VhostLink::ask(upstream::Question question, upstream::Answer answer) {
  used_at_ = now_;
  auto explained = [answer = std::move(answer)](const upstream::Verdict& verdict) {
    answer(verdict ? upstream::Verdict(with_cure(*verdict)) : std::nullopt);
  };
  if (link_.up()) return prober_->ask(std::move(question), std::move(explained));
  early_.push_back({std::move(question), std::move(explained)});
  link_.hurry();
}

void VhostLink::flush() {
  if (!isolated_.empty()) send_isolated();
  for (SideLink& side : sides_) side.flush();
  if (link_.up()) {
    prober_->flush();
    link_.wire().flush();
  }
  if (!settlements_.empty()) surroundings_.settle(std::exchange(settlements_, {}));
}

void VhostLink::on_up() {
  log::info(fmt::format("connected to the broker, vhost '{}'", vhost_));
  const proto::Tune& tune = link_.client().tune();
  sender_.emplace(link_.wire(), tune, kProbeChannel + 1, static_cast<Sender::Results&>(*this), kSharedWindow);
  prober_.emplace(link_.wire(), kProbeChannel, tune.frame_max);
  for (auto& [question, answer] : std::exchange(early_, {})) prober_->ask(std::move(question), std::move(answer));
  down_.reset();
  available_since_ = store_now();
  changed_();
}

void VhostLink::on_frame(const proto::Frame& frame) {
  frame.channel == kProbeChannel ? prober_->on_frame(frame) : sender_->on_frame(frame);
}

void VhostLink::on_quiet() {
  std::optional<std::string> blocked = link_.up() ? link_.client().blocked() : std::nullopt;
  for (const SideLink& side : sides_)
    if (side.blocked()) blocked = side.blocked();
  if (blocked != blocked_) {
    blocked_ = blocked;
    blocked_ ? log::warn("the broker blocks release: " + *blocked_) : log::info("the broker no longer blocks release");
    available_since_ = store_now();
    changed_();
  }
  flush();
}

void VhostLink::on_down(const proto::Close& why) {
  if (!down_ || down_->text != why.text) {
    log::warn(fmt::format("no connection to the broker, vhost '{}': {}", vhost_, why.text));
    available_since_ = store_now();
  }
  down_ = why;
  blocked_.reset();
  changed_();
  auto unanswered = std::exchange(early_, {});
  if (sender_) {
    sender_->connection_lost(why);
    early_ = prober_->take_unanswered();  // they get one more connection
  }
  sender_.reset();
  prober_.reset();
  flush();
  for (const auto& asked : unanswered) asked.answer(why);
}

void VhostLink::delivered(const Message& message) {
  settlements_.push_back({message.id});
  surroundings_.events.count(Count::kReleased, *message.lane, 1);
  const auto late_us = surroundings_.store_clock() - message.scheduled() * 1000;
  surroundings_.events.released_late(*message.lane, static_cast<double>(std::max<std::int64_t>(late_us, 0)) / 1e6);
}

void VhostLink::failed(const Message& message, const Failure& failure) {
  const RetryClock clock{store_now(), available_since_, surroundings_.settings.retry_for_ms};
  const Settlement::Kind kind = settlements_.emplace_back(after_failure(message, failure, clock)).kind;
  surroundings_.events.release_failed(*message.lane, failure.reason());
  if (kind == Settlement::Kind::kRemove) return surroundings_.events.count(Count::kDropped, *message.lane, 1);
  const bool parked = kind == Settlement::Kind::kPark;
  (parked ? park_warnings_ : retry_warnings_).warn(now_, [&] {
    return fmt::format("message {} for exchange '{}' in vhost '{}' {}: {}", message.id.text(),
                       message.target_exchange(), vhost_, parked ? "is parked" : "will be retried", failure.text);
  });
}

void VhostLink::given_back(const Message& message) {
  settlements_.push_back({message.id, Settlement::Kind::kGiveBack});
}

}  // namespace tarry::release
