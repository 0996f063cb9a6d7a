// Keeps a link for each vhost in use, hands claimed messages to them, and tells the store what they can take.
#pragma once

#include "daemon/release/vhost_link.hpp"

namespace tarry::release {

class Releaser {
 public:
  Releaser(Surroundings surroundings, std::function<void(store::Demand)> demand)
      : surroundings_(std::move(surroundings)), demand_(std::move(demand)) {}

  // The vhosts that have pending messages.
  void need(std::set<std::string> vhosts);
  void tick(Millis now);
  void send(std::vector<store::Message> messages);
  // The answer never comes before this returns.
  void ask(const std::string& vhost, std::vector<upstream::Prober::Asked> questions);
  // Call it when the routes have changed.
  void announce_demand();

  // Sends nothing more; idle() says when all in flight has ended.
  void stop();
  bool idle() const;
  void describe(Health& health) const;

 private:
  VhostLink& link_to(const std::string& vhost);

  Surroundings surroundings_;
  std::function<void(store::Demand)> demand_;
  std::map<std::string, VhostLink> links_;
  std::set<std::string> needed_;
  Millis now_ = 0;
  bool stopping_ = false;
};

}  // namespace tarry::release
