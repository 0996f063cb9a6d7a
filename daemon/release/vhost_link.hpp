// tarry's own connection to one vhost: it releases that vhost's messages, and asks what tarry's account may do there.
#pragma once

#include <list>

#include "daemon/events.hpp"
#include "daemon/log.hpp"
#include "daemon/release/cure.hpp"
#include "daemon/release/side_link.hpp"
#include "daemon/upstream/prober.hpp"

namespace tarry::release {

// What release needs from the rest of the daemon.
struct Surroundings {
  const upstream::Account& account;
  const config::Settings& settings;
  Events& events;
  store::Clock store_clock;
  std::function<void(std::vector<store::Settlement>)> settle;
};

class VhostLink : upstream::Link::Owner, SideLink::Owner {
 public:
  // `changed` is called when takes_messages may have.
  VhostLink(const Surroundings& surroundings, const std::string& vhost, std::function<void()> changed);

  // `needed` says that the vhost has pending messages.
  void tick(Millis now, bool needed);
  void send(store::Message message);
  // A refusal says what to change.
  void ask(upstream::Question question, upstream::Answer answer);
  void flush();

  // Also true while the broker refuses us the vhost, so that its messages fail and are parked like any others.
  bool takes_messages() const { return (link_.up() && !blocked_) || vhost_refused(); }
  bool reaches_broker() const { return link_.up() || vhost_refused(); }
  bool up() const { return link_.up(); }
  const std::optional<std::string>& blocked() const { return blocked_; }
  const std::optional<proto::Close>& down() const { return down_; }
  bool idle() const;
  Millis unused_ms() const { return now_ - used_at_; }

 private:
  void on_up() override;
  void on_frame(const proto::Frame& frame) override;
  void on_quiet() override;
  void on_down(const proto::Close& why) override;

  void delivered(const store::Message& message) override;
  void failed(const store::Message& message, const Failure& failure) override;
  void given_back(const store::Message& message) override;
  void take_backlog(const std::string& exchange, std::deque<store::Message>& waiting) override;
  void side_changed(SideLink& side, bool lost) override;

  void dispatch(store::Message message);
  void send_isolated();
  bool vhost_refused() const { return down_ && refuses_vhost(*down_); }
  Millis store_now() const { return surroundings_.store_clock() / 1000; }

  const Surroundings& surroundings_;
  std::string vhost_;
  std::function<void()> changed_;
  upstream::Link link_;
  std::optional<Sender> sender_;
  std::optional<upstream::Prober> prober_;
  std::list<SideLink> sides_;
  std::vector<store::Message> isolated_;       // waiting for a connection on which they can harm no other
  std::deque<upstream::Prober::Asked> early_;  // asked while the link was down
  std::vector<store::Settlement> settlements_;
  std::optional<proto::Close> down_;
  std::optional<std::string> blocked_;
  Millis now_ = 0, used_at_ = 0, renewed_at_ = 0, available_since_ = 0;
  log::Throttle retry_warnings_, park_warnings_;
};

}  // namespace tarry::release
