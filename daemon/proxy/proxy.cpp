#include "daemon/proxy/proxy.hpp"

namespace tarry::proxy {
namespace {

// This many clients past the limit are told so at a time. The rest are hung up on.
constexpr std::size_t kMostTurnedAway = 16;

}  // namespace

void Proxy::accept(std::unique_ptr<net::Wire> wire, net::Peer peer) {
  const auto configured = static_cast<std::size_t>(shared_.rules.settings.max_connections);
  const std::size_t limit = std::min(configured, most_connections_);
  std::optional<proto::Close> refusal;
  if (connections_.size() - turned_away_ >= limit) {
    refusal =
        proto::Close::because(proto::Reply::kNotAllowed,
                              fmt::format("tarry has reached {} ({} connections)",
                                          limit == configured ? "max_connections" : "its limit of open files", limit),
                              proto::Method::kOpen);
    shared_.events.refused("", "", Reason::kMaxConnections);
    shared_.refusals.warn(now_,
                          [&] { return fmt::format("refused the client at {}: {}", peer.address, refusal->text); });
    if (turned_away_ == kMostTurnedAway) return;
    ++turned_away_;
  }
  const auto connection = std::make_shared<Connection>(std::move(wire), std::move(peer), services_, shared_,
                                                       static_cast<Owner&>(*this), now_);
  connections_.emplace(connection.get(), connection);
  connection->start(std::move(refusal));
}

void Proxy::finished(const Connection& connection) {
  if (connection.turned_away()) --turned_away_;
  last_finished_ = std::move(connections_.extract(&connection).mapped());
}

std::vector<std::shared_ptr<Connection>> Proxy::snapshot() const {
  std::vector<std::shared_ptr<Connection>> all;
  all.reserve(connections_.size());
  for (const auto& [address, connection] : connections_) all.push_back(connection);
  return all;
}

void Proxy::tick(Millis now) {
  now_ = now;
  for (const auto& connection : snapshot()) connection->tick(now);
}

void Proxy::run_all() {
  for (const auto& connection : snapshot()) connection->run();
}

std::size_t Proxy::moving(const std::string& vhost) const {
  return std::ranges::count_if(connections_, [&](const auto& entry) { return !entry.second->is_still(vhost); });
}

void Proxy::store_has_room() {
  while (!waiting_.empty() && !services_.store_is_full()) {
    const auto connection = waiting_.front().lock();
    waiting_.pop_front();
    if (connection) connection->store_has_room();
  }
}

void Proxy::close_all(const proto::Close& why) {
  for (const auto& connection : snapshot()) {
    connection->close(why);
    connection->run();
  }
}

}  // namespace tarry::proxy
