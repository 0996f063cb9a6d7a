// tarry's clients wait while an exchange is swapped. For all others, the new exchange routes through its stand-in
// until it has its own bindings: at first as its alternate exchange, and then by bindings that match everything.
// The broker gives a queue one copy however many ways lead to it, so nothing is doubled.
#include "daemon/migrate/recreate.hpp"
#include "daemon/migrate/session.hpp"
#include "daemon/migrate/sidecar.hpp"

namespace tarry::migrate {
namespace {

std::string routing_type(const json::value& exchange) {
  return text(exchange, "type") == kPluginType ? text(exchange, "arguments", kDelayedType) : text(exchange, "type");
}

// The keys that pass on all that these bindings of the exchange would route. Other types route to one queue of many.
std::vector<std::string> keys_for_all(const json::value& exchange, const json::array& bindings) {
  const std::string type = routing_type(exchange);
  std::set<std::string> keys;
  for (const json::value& binding : bindings) {
    if (field(binding, "source") != field(exchange, "name")) continue;
    if (type == "direct") keys.insert(text(binding, "routing_key"));
    if (type == "topic" || type == "fanout" || type == "headers") keys.insert("#");
  }
  return {keys.begin(), keys.end()};
}

// Returns the definition of the policy that the stand-in's displaces.
json::object create(const StandIn& stand_in, const json::value& original) {
  json::object policy = stand_in.policy_of(original), arguments = members(field(stand_in.target(), "arguments"));
  arguments.erase(kDelayedType);
  if (const json::value* alternate = policy.if_contains("alternate-exchange"))
    arguments.emplace("alternate-exchange", *alternate);
  stand_in.create_exchange(routing_type(stand_in.target()), arguments);
  return policy;
}

}  // namespace

void recreate_exchange(const Broker& broker, const StandIn& stand_in) {
  Session session(broker.settings, broker.management.user(), broker.management.password(), stand_in.vhost());
  Standstill standstill(broker.settings, stand_in.vhost());
  standstill.stop_all();

  json::value original = stand_in.original();
  if (!original.is_null() && !stand_in.is_target(original)) {
    // The bindings of an earlier run's stand-in may be out of date.
    if (!broker.management.get({"exchanges", stand_in.vhost(), stand_in.name()}).is_null()) {
      stand_in.remove();
      original = stand_in.original();
    }
    json::object policy = create(stand_in, original);
    policy["alternate-exchange"] = stand_in.name();
    standstill.stop_all();
    const json::array bindings = stand_in.copy_bindings(stand_in.original_name(), stand_in.name());
    // This comes last, since the plugin gives its alternate exchange a copy of a delayed message at once.
    stand_in.impose_policy(stand_in.original_name(), policy);
    standstill.renew();
    session.replace_exchange(stand_in.target(), stand_in.name(), keys_for_all(stand_in.target(), bindings));
  } else if (original.is_null() && !stand_in.bindings_of(stand_in.name()).empty()) {
    broker.management.define("exchanges", {stand_in.target()});
  }
  standstill.renew();
  stand_in.copy_bindings(stand_in.name(), stand_in.original_name());
  stand_in.remove();
}

}  // namespace tarry::migrate
