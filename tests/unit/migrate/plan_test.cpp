#include "daemon/migrate/plan.hpp"

#include <doctest/doctest.h>

#include <boost/json/parse.hpp>

#include "daemon/migrate/permissions.hpp"
#include "daemon/migrate/review.hpp"

namespace tarry::migrate {
namespace {

json::array list(std::string_view items) { return json::parse("[" + std::string(items) + "]").as_array(); }

Topology with_delayed_exchange() {
  return {.exchanges = list(R"({"vhost": "v", "name": "a.b", "type": "x-delayed-message",
                                "arguments": {"x-delayed-type": "direct"}})"),
          .overview = json::parse(R"({"listeners": [{"node": "rabbit@mq1", "port": 5672}]})")};
}

Plan plan_for(const Topology& topology, const Sidecar& sidecar = {}, Direction direction = Direction::kToTarry) {
  return make_plan(topology, sidecar, {}, direction);
}

std::vector<std::string> steps(const Plan& plan) {
  std::vector<std::string> lines;
  lines.reserve(plan.changes.size());
  for (const Change& change : plan.changes) lines.push_back(describe(change.kind, change.before));
  return lines;
}

bool mentions(const std::vector<std::string>& lines, std::string_view words) {
  return std::ranges::any_of(lines, [&](const std::string& line) { return line.find(words) != std::string::npos; });
}

}  // namespace

TEST_SUITE_BEGIN("migrate");

TEST_CASE("nothing points straight into an ordinary exchange, on the way out or on the way back") {
  Topology topology = with_delayed_exchange();
  topology.exchanges.push_back(json::parse(R"({"vhost": "v", "name": "first", "type": "x-delayed-message",
      "arguments": {"x-delayed-type": "topic", "alternate-exchange": "a.b"}})"));
  topology.queues = list(R"({"vhost": "v", "name": "q", "arguments": {"x-dead-letter-exchange": "a.b"}},
                            {"vhost": "other", "name": "p", "arguments": {"x-dead-letter-exchange": "a.b"}},
                            {"vhost": "v", "name": "plain", "arguments": []},
                            {"vhost": "v", "name": "a.b.tarry", "arguments": {"x-dead-letter-exchange": "a.b.tarry"}})");
  const Plan out = plan_for(topology);
  REQUIRE(steps(out) == std::vector<std::string>{"queue 'q'", "exchange 'first'", "exchange 'a.b'"});

  const Topology moved{.exchanges = {out.changes[1].after, out.changes[2].after},
                       .queues = {out.changes[0].after, topology.queues.back()}};
  CHECK(plan_for(moved).changes.empty());
  CHECK(plan_for(moved).inlets == out.inlets);
  const Plan back = plan_for(moved, {}, Direction::kToPlugin);
  REQUIRE(back.changes.size() == 3);
  for (std::size_t i = 0; i < 3; ++i) CHECK((back.changes[i].after == out.changes[2 - i].before));
}

TEST_CASE("an ordinary exchange with an inlet route gets its pointers moved, and never becomes the plugin's") {
  const Topology topology{
      .exchanges = list(R"({"vhost": "v", "name": "x", "type": "direct"})"),
      .queues = list(R"({"vhost": "v", "name": "q", "arguments": {"x-dead-letter-exchange": "x"}})")};
  const Sidecar sidecar{.inlets = {{{"v", "x"}, true}}};
  CHECK(steps(plan_for(topology, sidecar)) == std::vector<std::string>{"queue 'q'"});
  CHECK(plan_for(topology, sidecar, Direction::kToPlugin).changes.empty());
}

TEST_CASE("a shovel is pointed at the inlet only if it publishes to this broker") {
  const auto plan_with = [](const json::value& uri, const char* key = "dest-exchange", const char* to = "a.b") {
    Topology topology = with_delayed_exchange();
    topology.parameters.push_back(json::object{
        {"vhost", "else"}, {"component", "shovel"}, {"value", json::object{{"dest-uri", uri}, {key, to}}}});
    return plan_for(topology);
  };
  for (const char* uri : {"amqp:///v", "amqp://u:p@localhost/v", "amqp://mq1:5672/v"})
    CHECK(text(plan_with(uri).changes.front().after, "value", "dest-exchange") == "a.b.tarry");
  CHECK(plan_with(list(R"("amqp:///v")")).changes.size() == 2);
  for (const char* uri : {"amqp://", "amqp://localhost:5673/v", "amqp://far/v"}) {
    CHECK(plan_with(uri).changes.size() == 1);
    CHECK(plan_with(uri).remote_shovels.size() == (std::string_view(uri) == "amqp://far/v" ? 1 : 0));
  }
  const Plan newer = plan_with("amqp://mq1?hostname=vhost:v", "dest-address", "/exchanges/a%2Eb/key");
  CHECK(text(newer.changes.front().after, "value", "dest-address") == "/exchanges/a.b.tarry/key");
}

TEST_CASE("only those who may write to an exchange are let into its inlet, and nowhere else") {
  Topology topology = with_delayed_exchange();
  topology.permissions = list(R"({"vhost": "v", "user": "narrow", "write": "^a\\.b$"},
      {"vhost": "v", "user": "wide", "write": "^a"}, {"vhost": "v", "user": "none", "write": ""},
      {"vhost": "w", "user": "elsewhere", "write": "^a\\.b$"}, {"vhost": "v", "user": "odd", "write": "\\Aa.b\\z"})");
  const Sidecar sidecar{.inlets = {{{"v", "a.b"}, true}}};
  const Plan plan = plan_for(topology, sidecar);
  REQUIRE(steps(plan) == std::vector<std::string>{"user 'narrow'", "exchange 'a.b'"});
  for (const char* name : {"a.b", "a.b.tarry"}) CHECK(allows(plan.changes[0].after, "write", name) == true);
  for (const char* name : {"aXb.tarry", "a.b.tarry2"}) CHECK(allows(plan.changes[0].after, "write", name) == false);
  CHECK(mentions(review(plan, topology, &sidecar, {}, "admin").notes, "If user 'odd' may write"));
}

TEST_CASE("the review names what would lose a message or deliver it early") {
  Topology topology = with_delayed_exchange();
  topology.exchanges[0].as_object()["policy"] = "all";
  topology.queues = list(R"({"vhost": "v", "name": "q", "arguments": {"x-dead-letter-exchange": "a.b"}},
      {"vhost": "v", "name": "wait", "messages": 1,
       "arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}})");
  topology.parameters = list(R"({"vhost": "v", "name": "in", "component": "shovel", "value": {"dest-queue": "q"}},
      {"component": "shovel", "value": {"src-exchange": "e", "dest-uri": "amqp:///v", "dest-exchange": "a.b"}})");
  topology.bindings = list(R"({"vhost": "v", "source": "a.b", "arguments": {"present": "undefined", "n": 5}},
      {"vhost": "v", "source": "e", "destination": "a.b", "destination_type": "exchange", "routing_key": "."})");
  topology.policies = list(R"({"vhost": "v", "name": "all", "pattern": "",
                               "definition": {"federation-upstream": "far", "max-length": 5}})");
  topology.operator_policies = topology.policies;
  topology.nodes = list(R"({"name": "rabbit@mq2", "running": false})");
  topology.users = list(R"({"name": "admin"})");
  const Sidecar sidecar{.has_peers = true, .inlets = {{{"v", "a.b"}, false}}};
  const config::Settings settings{.routes = {{.match = {.exchange = "a.b"}, .hold = false}}};
  const Review found = review(plan_for(topology, sidecar), topology, &sidecar, settings, "admin");
  for (const char* words :
       {"federation of policy 'all'", "shovel 'in' feeds", "queue 'wait' feeds", "Give it a src-queue",
        "void or binary", "rabbit@mq2 is down", "other sidecars", "is not ready", "hold: false", "because of its dots",
        "user 'admin' needs configure, write, read"})
    CHECK_MESSAGE(mentions(found.obstacles, words), std::string(words));
  for (const char* words : {"operator policy 'all'", "can no longer unbind", "impersonator", "time to live"})
    CHECK_MESSAGE(mentions(found.notes, words), std::string(words));
  const Plan back = plan_for(topology, sidecar, Direction::kToPlugin);
  CHECK(mentions(review(back, topology, &sidecar, {}, "admin").obstacles, "not enabled"));
}

TEST_SUITE_END();

}  // namespace tarry::migrate
