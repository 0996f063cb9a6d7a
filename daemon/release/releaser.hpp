// Keeps the release of each vhost that is in use, hands claimed messages to it, and tells the store what can be taken.
#pragma once

#include "daemon/release/vhost.hpp"
#include "daemon/upstream/needs.hpp"

namespace tarry::release {

class Releaser {
 public:
  Releaser(Surroundings surroundings, Millis now) : surroundings_(std::move(surroundings)), now_(now) {}

  // The vhosts that have pending messages.
  void need(std::set<std::string> vhosts);
  // A message for this vhost has just been stored, and may fall due before the next call of need.
  void expect(const std::string& vhost) { vhost_named(vhost); }
  void tick(Millis now);
  void send(std::vector<store::Message> messages);
  // Call it when the routes have changed.
  void announce_demand();

  // Takes nothing more for these vhosts, and again for all others.
  void hold_back(std::set<std::string> vhosts);
  // Whether nothing is in flight in a vhost that is held back, nor on its way from the store.
  bool is_still(const std::string& vhost) const;
  // Takes nothing more; idle() says when all in flight has ended.
  void stop();
  bool idle() const;
  upstream::Needs needs() const;
  void describe(Health& health) const;

 private:
  Vhost& vhost_named(const std::string& name);

  Surroundings surroundings_;
  std::map<std::string, Vhost> vhosts_;
  std::set<std::string> needed_, held_back_;
  Millis now_;
  std::uint64_t demands_made_ = 0, demands_heard_ = 0, held_back_by_demand_ = 0;
  bool stopping_ = false;
};

}  // namespace tarry::release
