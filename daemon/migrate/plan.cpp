#include "daemon/migrate/plan.hpp"

#include <fmt/format.h>

#include <boost/url/parse.hpp>

#include "config/address.hpp"
#include "daemon/cli/client.hpp"
#include "daemon/migrate/permissions.hpp"

namespace tarry::migrate {
namespace {

// Where a shovel publishes.
struct Destination {
  std::string vhost;
  enum { kThisBroker, kTarry, kElsewhere } place;
};

// An inlet's queue dead-letters into the inlet's exchange, which has its name.
bool is_inlet(const json::value& queue) {
  const std::string name = text(queue, "name");
  return name.ends_with(config::inlet_of("")) && text(queue, "arguments", "x-dead-letter-exchange") == name;
}

class Planner {
 public:
  Planner(const Topology& topology, const config::Settings& settings, Direction direction)
      : topology_(topology), settings_(settings), plan_{direction} {}

  Plan make(const Sidecar& sidecar) && {
    find_delayed(sidecar);
    for (const json::value& policy : topology_.policies)
      repoint_members(Kind::kPolicy, policy, "definition", {"dead-letter-exchange", "alternate-exchange"});
    for (const json::value& parameter : topology_.parameters)
      if (text(parameter, "component") == "shovel") repoint_shovel(parameter);
    for (const json::value& binding : topology_.bindings) repoint_binding(binding);
    for (const json::value& queue : topology_.queues)
      if (!is_inlet(queue)) repoint_members(Kind::kQueue, queue, "arguments", {"x-dead-letter-exchange"});
    for (const json::value& exchange : topology_.exchanges) change_exchange(exchange);
    if (forward()) {
      for (const json::value& permission : topology_.permissions) widen(permission);
      for (const Name& exchange : plan_.inlets) shield(exchange);
    }

    // Nothing may point straight into an ordinary exchange, so pointers go first on the way out and last on the way
    // back. An exchange that is both swapped and points elsewhere comes between.
    std::multimap<std::pair<int, Kind>, Change> ordered;
    for (Change& change : std::exchange(plan_.changes, {})) {
      const int stage = !change.swaps() ? 0 : change.into.empty() ? 2 : 1;
      const std::pair place(forward() ? stage : -stage, change.kind);
      ordered.emplace(place, std::move(change));
    }
    for (auto& [place, change] : ordered) plan_.changes.push_back(std::move(change));
    return std::move(plan_);
  }

 private:
  bool forward() const { return plan_.direction == Direction::kToTarry; }

  void find_delayed(const Sidecar& sidecar) {
    for (const json::value& exchange : topology_.exchanges) {
      const Name name = name_of(exchange);
      const std::string type = text(exchange, "type"), argument = text(exchange, "arguments", kDelayedType);
      if (name.second.empty()) continue;
      if (sidecar.inlets.contains(name)) plan_.inlets.insert(name);
      if (type != kPluginType && argument.empty() && !sidecar.delayed.contains(name)) continue;
      plan_.delayed[name] = type == kPluginType ? argument : type;
    }
  }

  // An exchange that only has an inlet route never was the plugin's, so the way back leaves it alone.
  bool takes_inlet(const Name& name) const {
    return plan_.delayed.contains(name) || (forward() && plan_.inlets.contains(name));
  }

  // The exchange that a pointer at this one should name, if that is another.
  std::optional<std::string> repoint(const std::string& vhost, const std::string& exchange, Change& change) {
    const std::string behind = exchange.substr(0, exchange.rfind('.'));
    const bool at_inlet = config::inlet_of(behind) == exchange && takes_inlet({vhost, behind});
    const std::string& delayed = at_inlet ? behind : exchange;
    if (!takes_inlet({vhost, delayed})) return std::nullopt;
    plan_.inlets.emplace(vhost, delayed);
    if (at_inlet == forward()) return std::nullopt;
    change.into.emplace(vhost, delayed);
    return forward() ? config::inlet_of(delayed) : delayed;
  }

  void repoint_member(Change& change, const std::string& vhost, std::string_view table, std::string_view key) {
    if (const auto exchange = repoint(vhost, text(change.before, table, key), change))
      change.after.at(table).at(key) = *exchange;
  }

  void keep(Change change) {
    if (change.before != change.after && !is_stand_in(change.before)) plan_.changes.push_back(std::move(change));
  }

  void repoint_members(Kind kind, const json::value& thing, std::string_view table,
                       std::initializer_list<std::string_view> keys) {
    Change change{kind, thing, thing};
    for (const std::string_view key : keys) repoint_member(change, text(thing, "vhost"), table, key);
    keep(std::move(change));
  }

  void repoint_binding(const json::value& binding) {
    if (text(binding, "destination_type") != "exchange") return;
    Change change{Kind::kBinding, binding, binding};
    if (const auto exchange = repoint(text(binding, "vhost"), text(binding, "destination"), change))
      change.after.at("destination") = *exchange;
    keep(std::move(change));
  }

  void change_exchange(const json::value& exchange) {
    Change change{Kind::kExchange, exchange, exchange};
    repoint_member(change, text(exchange, "vhost"), "arguments", "alternate-exchange");
    if (const auto delayed = plan_.delayed.find(name_of(exchange)); delayed != plan_.delayed.end()) {
      change.after.at("type") = forward() ? delayed->second : kPluginType;
      // tarry could not publish to an internal exchange. With an inlet, it clears the flag in declares too.
      if (forward() && field(exchange, "internal") == true) {
        change.after.at("internal") = false;
        plan_.inlets.insert(delayed->first);
      }
      json::object arguments = members(field(change.after, "arguments"));
      arguments[kDelayedType] = delayed->second;
      if (change.swaps()) change.after.as_object()["arguments"] = arguments;
    }
    keep(std::move(change));
  }

  void repoint_shovel(const json::value& shovel) {
    const Destination to = destination_of(field(shovel, "value", "dest-uri"));
    if (to.place == Destination::kTarry) return;
    // AMQP 1.0 names it in an address: /exchanges/NAME/KEY with the name encoded, or in the older form /exchange/.
    const std::string address = text(shovel, "value", "dest-address");
    const std::size_t start = address.starts_with("/exchange") ? address.find('/', 1) + 1 : address.size();
    const std::string part = address.substr(start, address.find('/', start) - start);
    const auto encoded = boost::urls::make_pct_string_view(part);
    const std::string named = address.empty() ? text(shovel, "value", "dest-exchange")
                              : encoded       ? encoded->decode()
                                              : part;
    // The export of a single vhost does not have that vhost's name.
    if (plan_.delayed.contains({"", named})) return plan_.remote_shovels.push_back(shovel);
    if (to.place == Destination::kElsewhere) {
      if (plan_.delayed.contains({to.vhost, named})) plan_.remote_shovels.push_back(shovel);
      return;
    }
    Change change{Kind::kShovel, shovel, shovel};
    const auto exchange = repoint(to.vhost, named, change);
    if (!exchange) return;
    json::value& value = change.after.at("value");
    if (address.empty())
      value.at("dest-exchange") = *exchange;
    else
      value.at("dest-address") = std::string(address).replace(start, part.size(), cli::percent_encode(*exchange));
    keep(std::move(change));
  }

  Destination destination_of(const json::value& uris) const {
    const json::value& first = uris.is_array() && !uris.get_array().empty() ? uris.get_array().front() : uris;
    const auto uri = boost::urls::parse_uri(first.is_string() ? std::string_view(first.get_string()) : "");
    if (!uri) return {"/", Destination::kElsewhere};
    std::string vhost = uri->path().size() > 1 ? uri->path().substr(1) : "/";
    if (const auto hostname = uri->params().find("hostname"); hostname != uri->params().end())
      if (const std::string value = (*hostname).value; value.starts_with("vhost:")) vhost = value.substr(6);
    if (uri->encoded_host().empty()) return {vhost, Destination::kThisBroker};
    const std::uint16_t port = uri->has_port() ? uri->port_number() : uri->scheme() == "amqps" ? 5671 : 5672;
    if (is_this_broker({uri->host_address(), port})) return {vhost, Destination::kThisBroker};
    const bool to_tarry = port == settings_.listen.port || (settings_.tls && port == settings_.tls->listen.port);
    return {vhost, to_tarry ? Destination::kTarry : Destination::kElsewhere};
  }

  bool is_this_broker(const config::Endpoint& address) const {
    for (const json::value& listener : items(field(topology_.overview, "listeners")))
      if (number(listener, "port") == address.port &&
          (config::is_loopback(address) || text(listener, "node").ends_with("@" + address.host)))
        return true;
    return !config::is_loopback(address) &&
           std::ranges::count(settings_.upstream, address, &config::Broker::address) > 0;
  }

  // To declare a queue that dead-letters into an exchange, or to bind or shovel to one, takes the right to write to it.
  void widen(const json::value& permission) {
    Change change{Kind::kPermission, permission, permission};
    for (const auto& [vhost, exchange] : plan_.inlets) {
      if (vhost != text(permission, "vhost") || allows(permission, "write", exchange) != true ||
          allows(permission, "write", config::inlet_of(exchange)) == true)
        continue;
      change.after.at("write") = text(change.after, "write") + "|" + pattern_for(config::inlet_of(exchange));
      change.into.emplace(vhost, exchange);
    }
    keep(std::move(change));
  }

  // Only the policy with the highest priority applies to a queue.
  void shield(const Name& exchange) {
    const std::string inlet = config::inlet_of(exchange.second);
    std::optional<std::int64_t> harmful, own;
    for (const json::value& policy : topology_.policies) {
      if (!reaches_inlet(policy, exchange)) continue;
      const std::optional priority = number(policy, "priority");
      if (drops_messages(policy))
        harmful = std::max(harmful, priority);
      else if (text(policy, "name") == inlet)
        own = priority;
    }
    if (!harmful || own > harmful) return;
    const json::value policy =
        json::object{{"vhost", exchange.first},
                     {"name", inlet},
                     {"pattern", pattern_for(inlet) + "|" + pattern_for(config::expired_queue_of(inlet))},
                     {"apply-to", "queues"},
                     {"priority", *harmful + 1},
                     {"definition", json::object{{"overflow", "reject-publish"}}}};  // it may not be empty
    plan_.changes.push_back({Kind::kShield, policy, policy, {exchange}});
  }

  const Topology& topology_;
  const config::Settings& settings_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Topology& topology, const Sidecar& sidecar, const config::Settings& settings,
               Direction direction) {
  return Planner(topology, settings, direction).make(sidecar);
}

bool reaches_inlet(const json::value& policy, const Name& exchange) {
  const std::string inlet = config::inlet_of(exchange.second), kinds = text(policy, "apply-to");
  const auto names = [&](const std::string& queue) { return matches(text(policy, "pattern"), queue) != false; };
  return text(policy, "vhost") == exchange.first && kinds != "exchanges" && kinds != "classic_queues" &&
         kinds != "streams" && (names(inlet) || names(config::expired_queue_of(inlet)));
}

bool drops_messages(const json::value& policy) {
  return std::ranges::any_of(std::array{"message-ttl", "max-length", "max-length-bytes", "expires", "delivery-limit"},
                             [&](const char* limit) { return !field(policy, "definition", limit).is_null(); });
}

std::string plural(Kind kind) {
  constexpr std::array kNames{"policies", "permissions", "policies", "parameters", "bindings", "queues", "exchanges"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string describe(Kind kind, const json::value& thing) {
  if (kind == Kind::kBinding)
    return fmt::format("binding from '{}' with key '{}'", text(thing, "source"), text(thing, "routing_key"));
  constexpr std::array kNouns{"policy", "user", "policy", "shovel", "binding", "queue", "exchange"};
  return fmt::format("{} '{}'", kNouns.at(static_cast<std::size_t>(kind)),
                     text(thing, kind == Kind::kPermission ? "user" : "name"));
}

}  // namespace tarry::migrate
