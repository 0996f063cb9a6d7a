#include "daemon/release/vhost_link.hpp"

#include <utility>

namespace tarry::release {
namespace {

using proto::Reply;
using store::Message;
using store::Settlement;

constexpr proto::Channel kProbeChannel = 1;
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
  flush();
}

void VhostLink::send(Message message) {
  const Millis max_lateness = message.rules().max_lateness_ms;
  if (message.damaged)
    failed(message, {Failure::Kind::kUnreadable, "unreadable: its stored bytes fail their checksum"});
  else if (max_lateness && store_now() - message.scheduled() > max_lateness)
    failed(message, {Failure::Kind::kStale,
                     fmt::format("stale: {} ms late, beyond max_lateness", store_now() - message.scheduled())});
  else if (link_.up())
    sender_->send(std::move(message));
  else if (vhost_refused())
    failed(message, {Failure::Kind::kRefused, "530 " + down_->text});
  else
    given_back(message);
}

void VhostLink::ask(upstream::Question question, upstream::Answer answer) {
  used_at_ = now_;
  auto explained = [this, answer = std::move(answer)](const upstream::Verdict& verdict) {
    answer(verdict ? upstream::Verdict(with_cure(*verdict)) : std::nullopt);
  };
  if (link_.up()) return prober_->ask(std::move(question), std::move(explained));
  early_.push_back({std::move(question), std::move(explained)});
  link_.hurry();
}

// The cure comes first, since a reply text is cut at 255 bytes.
proto::Close VhostLink::with_cure(const proto::Close& refusal) const {
  const std::size_t dash = refusal.text.find(" - ");
  const std::string detail = refusal.text.substr(dash == std::string::npos ? 0 : dash + 3);
  const auto say = [&](Reply code, const char* cure) {
    return proto::Close::because(code, fmt::format("tarry {}: {}", cure, detail), proto::Method::kPublish);
  };
  if (refusal.code == Reply::kNotAllowed)
    return say(Reply::kAccessRefused, "could not release this; give its upstream account permissions in this vhost");
  if (refusal.code == Reply::kAccessRefused && refusal.cause != proto::Method::kPublish)
    return say(refusal.code, "cannot log in to release this; correct the user or password of its upstream setting");
  if (refusal.code == Reply::kAccessRefused)
    return say(refusal.code, "could not release this; give its upstream account write permission");
  if (refusal.code == Reply::kPreconditionFailed && detail.starts_with("user_id"))
    return say(refusal.code, "could not release this; give its upstream account the impersonator tag");
  if (refusal.code == Reply::kNotFound)
    return say(refusal.code, "could not release this; declare the exchange that it goes to");
  if (refusal.code == Reply::kPreconditionFailed) return say(refusal.code, "could not release this");
  return say(Reply::kConnectionForced, "has lost its own connection to the broker; try again");
}

void VhostLink::flush() {
  if (link_.up()) {
    prober_->flush();
    link_.wire().flush();
  }
  if (!settlements_.empty()) surroundings_.settle(std::exchange(settlements_, {}));
}

void VhostLink::on_up() {
  log::info(fmt::format("connected to the broker, vhost '{}'", vhost_));
  const proto::Tune& tune = link_.client().tune();
  sender_.emplace(link_.wire(), tune, kProbeChannel + 1, static_cast<Sender::Results&>(*this));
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
  if (link_.client().blocked() != blocked_) {
    blocked_ = link_.client().blocked();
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
