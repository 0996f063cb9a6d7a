// Drives one client's session: its two wires, their heartbeats, and its way to the store.
#pragma once

#include "daemon/net/pulse.hpp"
#include "daemon/proxy/session.hpp"
#include "daemon/proxy/turn_away.hpp"

namespace tarry::proxy {

class Connection;

// What connections need from the rest of the daemon.
struct Services {
  net::Dial dial, dial_without_certificate;
  store::Clock store_clock;
  std::function<bool()> store_is_full;
  std::function<void(std::vector<store::Change>, std::function<void(bool)>)> store;
  std::function<std::shared_ptr<rights::Desk>(const std::string& vhost)> desk_for;
};

class Connection : public std::enable_shared_from_this<Connection>, Host {
 public:
  struct Owner {
    virtual ~Owner() = default;
    // It wants to be run when the store has room.
    virtual void wait_for_store(std::weak_ptr<Connection> connection) = 0;
    virtual void finished(const Connection& connection) = 0;
  };

  Connection(std::unique_ptr<net::Wire> client, net::Peer peer, const Services& services, Shared& shared, Owner& owner,
             Millis now)
      : client_(std::move(client)),
        peer_(std::move(peer)),
        services_(services),
        shared_(shared),
        owner_(owner),
        now_(now),
        accepted_at_(now) {}

  // With a refusal, the client is told that and never reaches the broker.
  void start(std::optional<proto::Close> refusal);
  // Does whatever has become possible.
  void run();
  void store_has_room();
  void tick(Millis now);
  void close(const proto::Close& why);
  bool is_still(const std::string& vhost) const { return !session_ || session_->is_still(vhost); }
  bool turned_away() const { return refusal_.has_value(); }

 private:
  std::int64_t now_us() const override { return services_.store_clock(); }
  bool store_is_full() override;
  void store(std::vector<store::Change> changes) override;
  std::shared_ptr<rights::Desk> desk_for(const std::string& vhost) override { return services_.desk_for(vhost); }
  void wake() override { shared_from_this()->run(); }

  std::size_t from_client(proto::Bytes bytes);
  void on_dialed(net::Dialed dialed);
  void run_session();
  void drop(Reason reason, const std::string& why);
  void finish();

  std::unique_ptr<net::Wire> client_, broker_;
  net::Peer peer_;
  const Services& services_;
  Shared& shared_;
  Owner& owner_;
  Millis now_, accepted_at_;
  std::optional<proto::Close> refusal_;
  std::shared_ptr<void> dialing_;
  std::optional<TurnAway> turn_away_;
  std::optional<Session> session_;
  net::Pulse client_pulse_, broker_pulse_;
  bool dropped_ = false, waits_for_store_ = false;
};

}  // namespace tarry::proxy
