#include "daemon/release/side_link.hpp"

#include <utility>

namespace tarry::release {
namespace {

// A broker may limit connections, and release works without this one.
constexpr Millis kAfterRefusalMs = 30'000;

}  // namespace

void SideLink::tick(Millis now) {
  if (!idle()) used_at_ = now;
  if (up() || connecting_) link_.tick(now);
}

void SideLink::want(Millis now) {
  used_at_ = now;
  if (up() || connecting_ || (refused_at_ && now - *refused_at_ < kAfterRefusalMs)) return;
  connecting_ = true;
  link_.tick(now);
  link_.hurry();
}

void SideLink::flush() {
  if (up()) link_.wire().flush();
}

void SideLink::on_up() {
  connecting_ = false;
  proto::Tune tune = link_.client().tune();
  if (alone_) tune.channel_max = 1;
  sender_.emplace(link_.wire(), tune, 1, owner_, alone_ ? 1 : Sender::kNoWindow);
}

void SideLink::on_quiet() {
  blocked_ = link_.client().blocked();
  owner_.side_changed(*this, false);
}

void SideLink::on_down(const proto::Close& why) {
  if (std::exchange(connecting_, false)) refused_at_ = used_at_;
  const bool lost = !idle();
  if (sender_) sender_->connection_lost(why);
  sender_.reset();
  blocked_.reset();
  exchange.reset();
  owner_.side_changed(*this, lost);
}

}  // namespace tarry::release
