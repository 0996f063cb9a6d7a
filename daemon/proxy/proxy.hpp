// All clients' connections.
#pragma once

#include <deque>

#include "daemon/proxy/connection.hpp"

namespace tarry::proxy {

class Proxy : Connection::Owner {
 public:
  // `most_connections` is what the process has descriptors for.
  Proxy(Services services, Shared& shared, std::size_t most_connections)
      : services_(std::move(services)), shared_(shared), most_connections_(most_connections) {}

  void accept(std::unique_ptr<net::Wire> wire, net::Peer peer);
  void tick(Millis now);
  // Runs those that wait for the store, in turn, while it has room.
  void store_has_room();
  void close_all(const proto::Close& why);
  // Lets all of them notice a change in what they share.
  void run_all();
  // How many have not come to the standstill of this vhost.
  std::size_t moving(const std::string& vhost) const;
  std::size_t connections() const { return connections_.size(); }

 private:
  void wait_for_store(std::weak_ptr<Connection> connection) override { waiting_.push_back(std::move(connection)); }
  void finished(const Connection& connection) override;
  std::vector<std::shared_ptr<Connection>> snapshot() const;

  Services services_;
  Shared& shared_;
  std::size_t most_connections_;
  std::size_t turned_away_ = 0;  // of the connections
  std::unordered_map<const Connection*, std::shared_ptr<Connection>> connections_;
  std::shared_ptr<Connection> last_finished_;  // kept, since it is still running when it says so
  std::deque<std::weak_ptr<Connection>> waiting_;
  Millis now_ = 0;
};

}  // namespace tarry::proxy
