// Relays a client's handshake, up to connection.open-ok. The broker decides who may log in, but for what it can no
// longer see behind a proxy: where the client is, and whose certificate it is shown.
#pragma once

#include "daemon/net/wire.hpp"
#include "proto/methods.hpp"

namespace tarry::proxy {

class Login {
 public:
  explicit Login(net::Peer peer) : peer_(std::move(peer)) {}

  // The two sides take turns, and what a client sends ahead must wait.
  bool clients_turn() const { return expected_ != proto::Method::kNone; }
  // Returns why the client is refused, if it is.
  std::optional<proto::Close> from_client(const proto::Frame& frame, const std::vector<std::string>& loopback_users,
                                          net::Output& broker);
  void from_broker(const proto::Frame& frame, net::Output& client);

  bool done() const { return done_; }
  bool started() const { return started_; }
  const net::Peer& peer() const { return peer_; }
  const std::string& user() const { return user_; }
  const std::string& vhost() const { return vhost_; }
  bool hears_of_blocking() const { return hears_of_blocking_; }
  const proto::Tune& tune() const { return tune_; }  // as agreed with the client
  // Tarry's own. The broker limits how many channels are open, not their numbers.
  proto::Channel spare_channel() const { return tune_.channel_max + 1; }
  std::size_t brokers_frame_max() const { return offered_.frame_max; }

 private:
  std::optional<proto::Close> check(const proto::StartOk& start_ok, const std::vector<std::string>& loopback_users);
  void agree(proto::Tune wanted, net::Output& broker);

  net::Peer peer_;
  proto::Method expected_ = proto::Method::kNone;
  std::string user_, vhost_;
  proto::Tune brokers_, offered_, tune_{0, 128 << 10, 0};
  bool started_ = false, done_ = false, hears_of_blocking_ = false;
};

}  // namespace tarry::proxy
