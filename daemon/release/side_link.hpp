#pragma once

#include "daemon/release/sender.hpp"
#include "daemon/upstream/link.hpp"

namespace tarry::release {

// A further connection to a vhost, made on demand, for messages that could stall or break the one that all share.
class SideLink : upstream::Link::Owner {
 public:
  struct Owner : Sender::Results {
    // After anything has happened on the link. `lost` says that it has just gone with messages on it.
    virtual void side_changed(SideLink& side, bool lost) = 0;
  };

  // One that is `alone` has one message in flight at a time.
  SideLink(const upstream::Account& account, const std::string& vhost, bool alone, Owner& owner)
      : link_(account, vhost, alone ? "release of suspects" : "release of a backlog", *this),
        alone_(alone),
        owner_(owner) {}

  void tick(Millis now);
  // Starts to connect if it is not up.
  void want(Millis now);
  // Only while it is up.
  void send(store::Message message) { sender_->send(std::move(message)); }
  void flush();

  bool up() const { return link_.up(); }
  bool idle() const { return !sender_ || sender_->idle(); }
  bool connecting() const { return connecting_; }
  bool alone() const { return alone_; }
  Millis unused_ms(Millis now) const { return now - used_at_; }
  const std::optional<std::string>& blocked() const { return blocked_; }

  std::optional<std::string> exchange;  // whose backlog it carries

 private:
  void on_up() override;
  void on_frame(const proto::Frame& frame) override { sender_->on_frame(frame); }
  void on_quiet() override;
  void on_down(const proto::Close& why) override;

  upstream::Link link_;
  bool alone_;
  Owner& owner_;
  std::optional<Sender> sender_;
  std::optional<std::string> blocked_;
  bool connecting_ = false;
  Millis used_at_ = 0;
  std::optional<Millis> refused_at_;
};

}  // namespace tarry::release
