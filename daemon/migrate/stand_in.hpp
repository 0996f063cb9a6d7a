// Neither an exchange's type nor a queue's arguments can change, so both are recreated. Meanwhile a stand-in on the
// broker has their bindings and messages. It also tells a later run what was under way, so no other record is kept.
#pragma once

#include "daemon/migrate/management.hpp"
#include "daemon/migrate/plan.hpp"

namespace tarry::migrate {

// The name of the stand-in's exchange, and of its policy and queue.
std::string stand_in_name(Kind kind, const json::value& thing);

class StandIn {
 public:
  // For an exchange or queue that is to become `target`.
  StandIn(const Management& management, Kind kind, const json::value& target);
  // Those that an interrupted run has left.
  static std::vector<StandIn> left_behind(const Management& management, const Topology& topology);

  Kind kind() const { return kind_; }
  const json::value& target() const { return target_; }
  const std::string& vhost() const { return vhost_; }
  const std::string& name() const { return name_; }
  const std::string& original_name() const { return original_; }

  // The original as the broker has it now, or null.
  json::value original() const;
  // Whether that is what it should become.
  bool is_target(const json::value& thing) const;
  // The definition of the policy that applies to it.
  json::object policy_of(const json::value& thing) const;

  // The exchange must come first, since it is the record.
  void create_exchange(const std::string& type, json::object arguments) const;
  // For the exchange or queue of this name, in place of any other policy.
  void impose_policy(const std::string& name, const json::object& definition) const;
  void remove() const;

  // To and from the exchange or queue of this name.
  json::array bindings_of(const std::string& name) const;
  // Gives `to` the bindings of `from`, and returns those.
  json::array copy_bindings(const std::string& from, const std::string& to) const;

 private:
  const Management& management_;
  Kind kind_;
  json::value target_;
  std::string vhost_, original_, name_;
};

// `binding` is as the API lists it.
void unbind(const Management& management, const json::value& binding);

}  // namespace tarry::migrate
