#include "daemon/upstream/link.hpp"

#include <utility>

#include "config/secret.hpp"

namespace tarry::upstream {
namespace {

constexpr Millis kDialMs = 5000, kLogInMs = 10'000;
// An attempt that has had no answer for this long goes on, but a new one starts beside it.
constexpr Millis kRedialMs = 1500;

proto::Close unreachable(std::string why) { return {proto::Reply::kConnectionForced, std::move(why)}; }

}  // namespace

Link::~Link() {
  if (client_) client_->close({});
}

void Link::tick(Millis now) {
  now_ = now;
  if (!wire_) {
    if (!tried_at_ || now - *tried_at_ >= (dialing_.empty() ? retry_ms_ : kRedialMs)) dial();
  } else if (!up_ && now - *tried_at_ > kLogInMs) {
    drop(unreachable("the login was not answered"));
  } else if (!pulse_.beat(*wire_, client_->tune().heartbeat_s, now)) {
    drop(unreachable("no heartbeat"));
  }
}

void Link::hurry() {
  if (!wire_ && dialing_.empty()) dial();
}

void Link::dial() {
  tried_at_ = now_;
  dialing_[now_] = account_.dial(kDialMs, [this, started = now_](net::Dialed dialed) {
    dialing_.erase(started);
    on_dialed(std::move(dialed));
  });
}

void Link::on_dialed(net::Dialed dialed) {
  if (!dialed.wire) return drop(unreachable(dialed.error));
  dialing_.clear();
  login_.user = dialed.broker.user;
  try {
    const auto& file = account_.password_file;
    login_.password = file.empty() ? dialed.broker.password : config::read_password(file);
  } catch (const std::exception& error) {
    return drop(unreachable(error.what()));
  }
  wire_ = std::move(dialed.wire);
  pulse_ = {};
  client_.emplace(*wire_, login_, [this](const proto::Frame& frame) {
    if (up_) owner_.on_frame(frame);
  });
  wire_->attach({[this](std::string_view bytes) { return client_->consume(bytes); }, [this] { settle(); }});
  wire_->offer_again();
  settle();
}

void Link::settle() {
  if (client_->open() && !std::exchange(up_, true)) owner_.on_up();
  if (up_) owner_.on_quiet();
  if (client_->closed()) return drop(proto::Close(*client_->closed()));
  if (wire_->status().ended) return drop(unreachable(wire_->status().why));
  wire_->flush();
}

void Link::drop(const proto::Close& why) {
  up_ = false;
  client_.reset();
  wire_.reset();
  owner_.on_down(why);
}

}  // namespace tarry::upstream
