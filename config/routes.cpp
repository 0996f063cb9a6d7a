#include "config/routes.hpp"

#include <map>
#include <set>

#include "config/units.hpp"

namespace tarry::config {
namespace {

constexpr std::size_t kMostRoutes = 10'000;

std::optional<std::string> name_in(const Node& map, std::string_view key) {
  const Node* node = map.find(key);
  return node ? std::optional(node->name()) : std::nullopt;
}

void forbid(const Node& map, std::initializer_list<std::string_view> keys, const std::string& why) {
  for (const std::string_view key : keys) {
    if (const Node* node = map.find(key)) throw Error(node->key_where + ": " + node->key + ": " + why);
  }
}

void read_inlet(const Node& node, Route& route) {
  const Node& inlet = *node.find("inlet");
  forbid(node, {"from_queue"}, "it cannot go with inlet, which has a queue of its own");
  if (!route.match.exchange) inlet.fail("it needs one exchange, as in match: {vhost: /, exchange: retry}");
  forbid(*node.find("match"), {"routing_key"},
         "an inlet takes all keys; give these keys a route of their own, before this one");
  const std::string& exchange = *route.match.exchange;
  if (exchange.empty() || exchange.starts_with("amq."))
    inlet.fail("the broker's own exchanges can have none, since it lets nobody else use their names");
  if (expired_queue_of(inlet_of(exchange)).size() > 255)
    inlet.fail("the exchange's name is too long to have .tarry.expired added");
  if (!route.match.vhost) route.match.vhost = "/";
}

// Which messages the route is for: publishes that match, or all in a queue.
void read_source(const Node& node, Route& route) {
  const Node* match = node.find("match");
  if (match) {
    match->expect_keys({"vhost", "exchange", "exchange_pattern", "routing_key"});
    route.match = {name_in(*match, "vhost"), name_in(*match, "exchange"), name_in(*match, "routing_key"),
                   name_in(*match, "exchange_pattern")};
    if (route.match.exchange) forbid(*match, {"exchange_pattern"}, "it stands in place of exchange; give one of them");
  }
  if (const Node* inlet = node.find("inlet")) route.inlet = inlet->parsed(parse_bool);
  if (route.inlet) read_inlet(node, route);
  const Node* queue = node.find("from_queue");
  if (!queue) {
    forbid(node, {"vhost"}, "it belongs inside match, unless the route has from_queue");
    if (!route.inlet) forbid(node, {"backoff"}, "it needs inlet or from_queue; use delay for publishes");
    return;
  }
  route.from_queue = queue->name();
  if (route.from_queue->empty()) queue->fail("a queue's name cannot be empty");
  if (match)
    forbid(*match, {"exchange", "exchange_pattern", "routing_key"},
           "a from_queue route matches no publish; it takes its whole queue");
  if (route.match.vhost) forbid(node, {"vhost"}, "match names the vhost already");
  if (!route.match.vhost) route.match.vhost = name_in(node, "vhost").value_or("/");
  forbid(node, {"delay_from"}, "it cannot go with from_queue; use delay or backoff");
}

void read_delays(const Node& node, Millis max_delay_ms, Route& route) {
  if (const Node* limit = node.find("max_delay")) route.max_delay_ms = limit->parsed(parse_duration);
  const auto read_delay = [&](const Node& delay) {
    const Millis ms = delay.parsed(parse_duration);
    if (ms > route.max_delay_ms.value_or(max_delay_ms)) delay.fail("it is longer than max_delay");
    return ms;
  };
  if (const Node* delay = node.find("delay")) route.delay_ms = read_delay(*delay);
  if (const Node* from = node.find("delay_from")) route.delay_from_expiration = from->choice({"expiration"}) == 0;
  if (const Node* backoff = node.find("backoff")) {
    forbid(node, {"delay"}, "it cannot go with backoff, which gives the delay of every attempt");
    for (const Node& step : backoff->list()) route.backoff_ms.push_back(read_delay(step));
    if (route.backoff_ms.empty()) backoff->fail("it needs at least one delay");
  }
}

store::Policy read_policy(const Node& node, const store::Policy& defaults) {
  store::Policy policy{.unroutable = read_remedy(node.find("unroutable"), defaults.unroutable),
                       .nacked = read_remedy(node.find("nacked"), defaults.nacked)};
  if (const Node* to = node.find("to")) {
    to->expect_keys({"exchange", "routing_key"});
    if (to->children.empty()) to->fail("it needs an exchange, a routing_key or both");
    policy.to = {name_in(*to, "exchange"), name_in(*to, "routing_key")};
  }
  if (const Node* lateness = node.find("max_lateness")) {
    if (lateness->text() != "none") {
      policy.max_lateness_ms = lateness->parsed(parse_duration);
      if (policy.max_lateness_ms == 0) lateness->fail("0 would park every message; write none for no limit");
    }
  }
  return policy;
}

Route read_route(const Node& node, Millis max_delay_ms, const store::Policy& defaults) {
  forbid(node, {"exchange", "routing_key"}, "it belongs inside match or to, indented further");
  forbid(node, {"exchange_pattern"}, "it belongs inside match, indented further");
  node.expect_keys({"name", "match", "inlet", "from_queue", "vhost", "hold", "delay", "delay_from", "backoff",
                    "max_delay", "to", "release_rate", "max_lateness", "unroutable", "nacked"});
  Route route;
  read_source(node, route);
  if (const Node* hold = node.find("hold")) route.hold = hold->parsed(parse_bool);
  if (!route.hold) {
    if (route.inlet) node.find("inlet")->fail("it cannot go with hold: false; put that on a route of its own");
    forbid(node,
           {"from_queue", "delay", "delay_from", "max_delay", "to", "release_rate", "max_lateness", "unroutable",
            "nacked"},
           "it cannot go with hold: false, since it affects only held messages");
  }
  read_delays(node, max_delay_ms, route);
  if (const Node* rate = node.find("release_rate")) route.release_per_s = rate->parsed(parse_rate);
  const store::Policy policy = read_policy(node, defaults);
  if (route.from_queue && !policy.to.exchange) {
    node.find("from_queue")->fail("it needs `to` with an exchange, such as to: {exchange: \"\", routing_key: QUEUE}");
  }
  if (policy != store::Policy{}) route.policy = std::make_shared<const store::Policy>(policy);
  return route;
}

std::string default_name(const Route& route) {
  std::string name;
  const auto add = [&](const std::string& label, const std::optional<std::string>& part) {
    if (part) name += (name.empty() ? "" : " ") + label + "=" + *part;
  };
  add("vhost", route.match.vhost);
  add("exchange", route.match.exchange);
  add("exchange_pattern", route.match.exchange_pattern);
  add("routing_key", route.match.routing_key);
  add("from_queue", route.from_queue);
  return name.empty() ? "catch-all" : name;
}

}  // namespace

store::Remedy read_remedy(const Node* node, store::Remedy otherwise) {
  constexpr store::Remedy kRemedies[] = {store::Remedy::kRetry, store::Remedy::kPark, store::Remedy::kDrop};
  return node ? kRemedies[node->choice({"retry", "park", "drop"})] : otherwise;
}

std::vector<Route> read_routes(const Node& list, Millis max_delay_ms, const store::Policy& defaults) {
  if (list.kind != Node::Kind::kList && list.kind != Node::Kind::kNothing) {
    list.fail("expected a list: start each route with a dash and a space");
  }
  std::vector<Route> routes;
  std::set<std::string> names;
  std::set<std::pair<std::string, std::string>> queues;
  for (const Node& node : list.children) {
    if (routes.size() == kMostRoutes) node.fail("more than " + std::to_string(kMostRoutes) + " routes");
    Route& route = routes.emplace_back(read_route(node, max_delay_ms, defaults));
    if (route.queue() && !queues.emplace(*route.match.vhost, *route.queue()).second) {
      node.find(route.inlet ? "inlet" : "from_queue")->fail("an earlier route reads this queue");
    }
    if (const Node* name = node.find("name")) {
      route.name = name->name();
      if (route.name.empty()) name->fail("it cannot be empty");
      if (!names.insert(route.name).second) name->fail("an earlier route has this name");
    }
  }
  std::map<std::string, int> uses;
  for (Route& route : routes) {
    if (!route.name.empty()) continue;
    const std::string name = default_name(route);
    do {
      const int use = ++uses[name];
      route.name = use == 1 ? name : name + " (" + std::to_string(use) + ")";
    } while (!names.insert(route.name).second);
  }
  return routes;
}

}  // namespace tarry::config
