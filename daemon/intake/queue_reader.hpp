// Serves one route that has an inlet or from_queue: consumes the queue, stores what comes, and acks only what is on
// disk. What has been delivered is kept until it is stored, for as long as its connection lasts.
#pragma once

#include <deque>

#include "daemon/events.hpp"
#include "daemon/intake/deaths.hpp"
#include "daemon/intake/inlet.hpp"
#include "daemon/intake/intake.hpp"
#include "daemon/intake/subscription.hpp"
#include "daemon/upstream/link.hpp"

namespace tarry::intake {

class QueueReader : upstream::Link::Owner {
 public:
  struct Surroundings {
    upstream::Account& account;
    const Rules& rules;
    store::Clock store_clock;
    // A no cancels the consumer, so it is for trouble that lasts. What has been delivered is stored regardless.
    std::function<bool(const store::Lane&)> takes_more;
    // A reader has one call unanswered at a time.
    std::function<void(std::vector<store::Change>, std::function<void(bool)>)> store;
  };

  QueueReader(const Surroundings& surroundings, config::Route route);
  ~QueueReader() override;

  const config::Route& route() const { return route_; }
  bool serves(const config::Route& route) const;
  // For one that it serves.
  void set_route(config::Route route) { route_ = std::move(route); }
  void tick(Millis now);
  // Cancels the consumer, and then stores and acks all that was delivered.
  void stop();
  bool stopping() const { return stopping_; }
  bool stopped() const { return stopping_ && !reading_; }
  // These two are for an inlet. Once declared, it keeps what reaches it whether or not tarry is connected.
  bool has_declared_inlet() const { return has_declared_inlet_; }
  Health::Inlet inlet_health() const;

 private:
  struct Delivery {
    std::uint64_t tag;
    store::Change change;
  };
  // What lasts as long as one connection.
  struct Reading {
    explicit Reading(Subscription opened) : subscription(std::move(opened)) {}

    Subscription subscription;
    std::optional<Inlet> inlet;
    Received message;  // from here to `incoming`: the message that is arriving
    std::uint64_t tag = 0, body_size = 0;
    bool redelivered = false;
    std::optional<store::Change> incoming;
    std::deque<Delivery> unstored;
    std::size_t unstored_bytes = 0;
    bool announced = false, storing = false;
    std::optional<Millis> retry_at;  // the last commit failed
  };

  std::string vhost() const { return route_.match.vhost.value_or("/"); }
  void on_up() override;
  void on_frame(const proto::Frame& frame) override;
  void on_quiet() override;
  void on_down(const proto::Close& why) override;
  void assemble(const proto::Frame& frame);
  store::Change decide_for_inlet(proto::ContentHeader header);
  void pass_over(std::uint64_t tag);
  void advance();
  void store_unstored();
  void on_stored(std::size_t count, bool ok);
  void announce();
  void warn(const std::string& why);

  const Surroundings& surroundings_;
  config::Route route_;
  upstream::Link link_;
  std::shared_ptr<Reading> reading_;  // the store's answers to an earlier one find it gone
  store::Lane last_lane_;
  std::string last_warning_;
  Millis now_ = 0, progress_at_ = 0;
  bool stopping_ = false, has_declared_inlet_ = false;
};

}  // namespace tarry::intake
