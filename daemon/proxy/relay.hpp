// An open connection's channels, in both directions.
#pragma once

#include "daemon/proxy/exchange_requests.hpp"

namespace tarry::proxy {

class Relay {
 public:
  Relay(const Login& login, net::Output& client, net::Output& broker, Shared& shared, Host& host,
        std::int64_t& buffered_bytes)
      : login_(login),
        client_(client),
        broker_(broker),
        shared_(shared),
        publishes_(login, channels_, client, broker, shared, host, buffered_bytes),
        pointers_(login, broker, shared, publishes_),
        exchange_requests_(login, channels_, client, broker, shared, publishes_, pointers_) {}

  // `following` is what has been read after the frame. Returns how many bytes it took, from the frame's start:
  // none if it must wait, and nothing if more must be read first. Throws Violation and proto::Malformed.
  std::optional<std::size_t> from_client(const proto::Frame& frame, proto::Bytes following);
  void from_broker(const proto::Frame& frame);

  // Whether all that the client has sent has had its effect, and it has heard of any refusal.
  bool caught_up() { return publishes_.all_stored() && publishes_.closes().all_told() && !exchange_requests_.busy(); }
  void flush() {
    exchange_requests_.advance();
    publishes_.flush();
    follow_standstill();
  }
  void tick(Millis now, Permits::Hindrances hindrances) {
    now_ = now;
    pointers_.tick(now);
    exchange_requests_.tick(now);
    publishes_.tick(now, hindrances);
  }
  // To an open, a declare, a close and their like.
  bool waits_for_replies() const;
  bool waits_for_confirms() const;
  // Whether the broker has answered all that a standstill in its vhost waits for.
  bool is_still() const;
  Publishes& publishes() { return publishes_; }
  const Publishes& publishes() const { return publishes_; }

 private:
  void open_channel(const proto::Frame& frame);
  // These two return false if the frame must wait.
  bool method_from_client(Channel& channel, const proto::Frame& frame);
  bool commit(Channel& channel, const proto::Frame& frame);
  std::optional<std::size_t> publish(Channel& channel, const proto::Frame& frame, proto::Bytes following);

  void method_from_broker(Channel& channel, const proto::Frame& frame);
  // Returns whether the client is to have it.
  bool on_reply(Channel& channel, const proto::Frame& frame);
  void report_bypass(const std::string& exchange);

  bool stands_still() const;
  bool waits_for_standstill(const proto::Frame& frame) const;
  void follow_standstill();

  const Login& login_;
  net::Output &client_, &broker_;
  Shared& shared_;
  Channels channels_;
  Publishes publishes_;
  Pointers pointers_;
  ExchangeRequests exchange_requests_;
  Millis now_ = 0;
  bool has_suspended_consumers_ = false;
};

}  // namespace tarry::proxy
