// What must change on a broker for it to leave the plugin, or to return to it.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "config/settings.hpp"
#include "daemon/migrate/topology.hpp"

namespace tarry::migrate {

enum class Direction { kToTarry, kToPlugin };

// What a running tarry knows.
struct Sidecar {
  bool rewrite_declares = false;
  bool has_peers = false;
  std::set<Name> delayed;
  std::map<Name, bool> inlets;  // by the exchange that each leads to: whether it is ready
};

// A shield is a new policy that keeps others away from an inlet's queues. Its change has it as both before and after.
enum class Kind { kShield, kPermission, kPolicy, kShovel, kBinding, kQueue, kExchange };

// The kind's name in a definitions file and in the API's paths.
std::string plural(Kind kind);

struct Change {
  Kind kind;
  json::value before, after;
  std::set<Name> into;  // the delayed exchanges whose inlets this is about

  // Whether it gives an exchange another type. All other changes only point something elsewhere, or allow that.
  bool swaps() const { return kind == Kind::kExchange && field(before, "type") != field(after, "type"); }
};

struct Plan {
  Direction direction;
  std::map<Name, std::string> delayed;      // with the type that routes, whether or not they are still the plugin's
  std::set<Name> inlets;                    // the delayed exchanges that need or have one
  std::vector<Change> changes;              // in an order that delivers nothing early
  std::vector<json::value> remote_shovels;  // they name a delayed exchange, but on what may be another broker
};

// Stand-ins, which hold a thing's bindings and messages while it is recreated, have names that start with this.
inline constexpr std::string_view kStandIn = "tarry-migrate.";
inline bool is_stand_in(const json::value& thing) { return text(thing, "name").starts_with(kStandIn); }

Plan make_plan(const Topology& topology, const Sidecar& sidecar, const config::Settings& settings, Direction direction);

// Whether the policy may apply to a queue of this exchange's inlet, and whether it would make that drop messages.
bool reaches_inlet(const json::value& policy, const Name& exchange);
bool drops_messages(const json::value& policy);

// "queue 'orders'", "binding from 'events' with key 'late'"
std::string describe(Kind kind, const json::value& thing);

}  // namespace tarry::migrate
