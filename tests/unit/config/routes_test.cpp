#include <random>
#include <span>

#include "config/router.hpp"
#include "config/text.hpp"
#include "tests/unit/config/sandbox.hpp"

namespace tarry::config {
namespace {

using Words = std::span<const std::string_view>;

// The rule as AMQP states it, with no thought for speed.
bool plainly_matches(Words pattern, Words key) {
  if (pattern.empty()) return key.empty();
  if (pattern[0] == "#") {
    return plainly_matches(pattern.subspan(1), key) || (!key.empty() && plainly_matches(pattern, key.subspan(1)));
  }
  return !key.empty() && (pattern[0] == "*" || pattern[0] == key[0]) &&
         plainly_matches(pattern.subspan(1), key.subspan(1));
}

bool matches(const std::string& pattern, const std::string& key) {
  return Router({{.match = {.routing_key = pattern}}}).find("/", "x", key) != nullptr;
}

std::string repeat(const std::string& text, int times) {
  std::string out;
  while (times-- > 0) out += text;
  return out;
}

}  // namespace

TEST_SUITE_BEGIN("config");

TEST_CASE_FIXTURE(Sandbox, "every route option is read") {
  const auto routes = load_text(R"(
routes:
  - &orders
    name: unpaid
    match: {vhost: /, exchange: orders, routing_key: created.#}
    delay: 30 m
    max_delay: 2d
    to: {exchange: late, routing_key: 007}
    release_rate: 1000/s
    max_lateness: 1h
    unroutable: drop
    nacked: park
  - {match: {routing_key: 1.50}, delay_from: expiration, max_lateness: none}
  - {match: {exchange: no}, hold: false}
  - {from_queue: q, backoff: [1s, 5m], to: {exchange: ""}}
  - {from_queue: q, vhost: v, to: {exchange: x}}
  - {<<: *orders, name: copy, delay: 1s}
  - {}
  - {}
)")
                          .routes;
  REQUIRE(routes.size() == 8);
  CHECK(routes[0].match.routing_key == "created.#");
  CHECK(routes[0].delay_ms == 1'800'000);
  CHECK(routes[0].max_delay_ms == 172'800'000);
  CHECK(routes[0].release_per_s == 1000);
  CHECK(*routes[0].policy == store::Policy{{"late", "007"}, 3'600'000, store::Remedy::kDrop, store::Remedy::kPark});
  CHECK(routes[1].delay_from_expiration);
  CHECK(!routes[1].policy);
  CHECK(!routes[2].hold);
  CHECK(routes[3].backoff_ms == std::vector<Millis>{1000, 300'000});
  CHECK(routes[3].policy->to == store::Target{"", std::nullopt});
  CHECK(routes[5].delay_ms == 1000);
  CHECK(routes[5].match.exchange == "orders");
  std::vector<std::string> names(routes.size());
  std::ranges::transform(routes, names.begin(), &Route::name);
  CHECK(names == std::vector<std::string>{"unpaid", "routing_key=1.50", "exchange=no", "vhost=/ from_queue=q",
                                          "vhost=v from_queue=q", "copy", "catch-all", "catch-all (2)"});
}

TEST_CASE_FIXTURE(Sandbox, "a wrong route is named with its place and cause") {
  const std::string queue = "\n- from_queue: q\n  to: {exchange: x}";
  check_errors({
      {"routes:\n  delay: 1s", "2:3: routes: expected a list"},
      {"routes:\n- dealy: 1s", "2:3: unknown key dealy; did you mean delay?"},
      {"routes:\n- exchange: x", "2:3: exchange: it belongs inside match"},
      {"routes:\n- match:\n  exchange: x", "3:3: exchange: it belongs inside match"},
      {"routes:\n- match:\n  delay: 1s", "2:3: match: expected `key: value`"},
      {"routes:\n- delay: 30", "2:10: delay: a duration needs a unit"},
      {"routes:\n- match:\n    routing_key: #\n  delay: 1s", "3:5: routing_key: no value; put quotes around"},
      {"routes:\n- match: {routing_key: #.a}\n  delay: 1s", "2:24: routing_key: put quotes around"},
      {"routes:\n- match: {routing_key: *.a}", "2:24: routing_key: put quotes around"},
      {"routes:\n- match:\n    routing_key: *", "3:18: routing_key: put quotes around"},
      {"routes:\n- match: {exchange: [a, b]}", "2:21: exchange: expected one value"},
      {"routes:\n- match: {exchange: " + repeat("é", 128) + "}", "2:21: exchange: 256 bytes long"},
      {"routes:\n- hold: false\n  delay: 1s", "3:3: delay: it cannot go with hold: false"},
      {"routes:\n- delay: 3d\n  max_delay: 2d", "2:10: delay: it is longer than max_delay"},
      {"routes:\n- delay: 3d\nmax_delay: 2d", "2:10: delay: it is longer than max_delay"},
      {"routes:\n- backoff: [1s]", "2:3: backoff: it needs inlet or from_queue"},
      {"routes:\n- inlet: true", "2:10: inlet: it needs one exchange"},
      {"routes:\n- inlet: true\n  match: {exchange_pattern: a*}", "2:10: inlet: it needs one exchange"},
      {"routes:\n- inlet: true\n  match: {exchange: amq.topic}", "2:10: inlet: the broker's own exchanges"},
      {"routes:\n- inlet: true\n  match: {exchange: " + repeat("x", 250) + "}",
       "2:10: inlet: the exchange's name is too long"},
      {"routes:\n- inlet: true\n  match: {exchange: x, routing_key: k}", "3:24: routing_key: an inlet takes all keys"},
      {"routes:\n- inlet: true\n  match: {exchange: x}\n  hold: false", "2:10: inlet: it cannot go with hold: false"},
      {"routes:\n- &a {inlet: true, match: {exchange: x}}\n- *a", "2:14: inlet: an earlier route reads this queue"},
      {"routes:\n- match: {exchange: a, exchange_pattern: b}",
       "2:24: exchange_pattern: it stands in place of exchange"},
      {"routes:\n- match: {exchange_pattern: *_delay}", "2:29: exchange_pattern: put quotes around"},
      {"unroutable: ignore", "1:13: unroutable: expected one of retry, park, drop"},
      {"routes:\n- vhost: v", "2:3: vhost: it belongs inside match"},
      {"routes:\n- nacked: ignore", "2:11: nacked: expected one of retry, park, drop"},
      {"routes:\n- max_lateness: 0s", "2:17: max_lateness: 0 would park every message"},
      {"routes:\n- name: a\n- name: a", "3:9: name: an earlier route has this name"},
      {"routes:\n- from_queue: q\n  to: {routing_key: k}", "2:15: from_queue: it needs `to` with an exchange"},
      {"routes:" + queue + "\n  match: {exchange: x}", "4:11: exchange: a from_queue route matches no publish"},
      {"routes:" + queue + "\n  delay: 1s\n  backoff: [1s]", "4:3: delay: it cannot go with backoff"},
      {"routes:" + queue + "\n  backoff: [1s, 10]", "4:17: backoff: a duration needs a unit"},
      {"routes:" + queue + queue, "4:15: from_queue: an earlier route reads this queue"},
  });
}

TEST_CASE_FIXTURE(Sandbox, "a route is reported as never matching exactly when earlier ones cover it") {
  const auto last_is_hidden = [&](const std::vector<std::string>& route_matches) {
    std::string text = "routes:\n- {from_queue: q, to: {exchange: x}}\n";
    for (const std::string& match : route_matches) text += "- match: {" + match + "}\n";
    const auto found = warnings(load_text(text));
    return found.size() == 1 && found[0].find("can never match") != std::string::npos;
  };
  CHECK(last_is_hidden({"", "exchange: a"}));
  CHECK(last_is_hidden({"exchange: a", "exchange: a, vhost: v, routing_key: k"}));
  CHECK(last_is_hidden({"routing_key: a.#", "routing_key: a.*.b.#"}));
  CHECK(last_is_hidden({"routing_key: '*.#'", "routing_key: '#.a'"}));
  CHECK(last_is_hidden({"routing_key: a", "routing_key: a.*.#", "routing_key: a.#"}));
  CHECK(last_is_hidden({"exchange_pattern: a*", "exchange: ab"}));
  CHECK(last_is_hidden({"exchange_pattern: a*", "exchange_pattern: ab*"}));
  CHECK(!last_is_hidden({"exchange_pattern: ab*", "exchange_pattern: a*"}));
  CHECK(!last_is_hidden({"exchange: a", ""}));
  CHECK(!last_is_hidden({"exchange: a, vhost: /", "exchange: a"}));
  CHECK(!last_is_hidden({"routing_key: a.b", "routing_key: a.*"}));
  CHECK(!last_is_hidden({"routing_key: a", "routing_key: a.*", "routing_key: a.*.*", "routing_key: a.#"}));
}

TEST_CASE_FIXTURE(Sandbox, "a route after hold: false can still match, on a delayed exchange") {
  CHECK(warnings(load_text("routes: [{hold: false}, {match: {exchange: a}, delay: 1s}]")).empty());
  CHECK(warnings(load_text("routes: [{hold: false}, {match: {routing_key: a}, hold: false}]")).size() == 1);
}

TEST_CASE_FIXTURE(Sandbox, "a route that cannot do what it seems to gets a warning") {
  CHECK(warnings(load_text("routes: [match: {exchange: a.*}]")).at(0).find("no wildcards") != std::string::npos);
  CHECK(warnings(load_text("routes: [match: {routing_key: a*}]")).at(0).find("whole word") != std::string::npos);
  CHECK(warnings(load_text("routes: [{from_queue: q, to: {exchange: '', routing_key: q}}]")).at(0) ==
        "route \"vhost=/ from_queue=q\" releases into the queue that it reads");
}

TEST_CASE_FIXTURE(Sandbox, "a pattern names the exchanges that it matches whole") {
  const Router router(load_text("routes: [{match: {exchange_pattern: '*_delay'}, hold: false}]").routes);
  CHECK((router.find("/", "mail.x_delay", "", true) && router.find("/", "_delay", "")));
  CHECK(!(router.find("/", "mail_delayed", "") || router.find("/", "", "")));
}

TEST_CASE("an empty key has no words, and elsewhere a word may be empty") {
  CHECK(matches("#", ""));
  CHECK(matches("", ""));
  CHECK(!matches("*", ""));
  CHECK(!matches("", "a"));
  CHECK(matches("a.#", "a"));
  CHECK(matches("a.*", "a."));
  CHECK(matches("*.*", "."));
  CHECK(!matches("a", "*"));
}

TEST_CASE("the longest patterns, and those that make a backtracking matcher explode, are matched") {
  CHECK(matches(repeat(".", 255), repeat(".", 255)));
  CHECK(!matches(repeat(".", 255), repeat(".", 300)));
  CHECK(!matches(repeat("#.a.", 60) + "b", repeat("a.", 127) + "a"));
  CHECK(matches(repeat("#.a.", 60) + "b", repeat("a.", 127) + "b"));
  CHECK_THROWS_AS(matches(repeat(".", 256), ""), Error);
}

TEST_CASE("the router agrees with trying each route in turn") {
  std::mt19937 random(7);
  const auto topic = [&](const std::vector<std::string>& words) {
    std::string text;
    for (auto left = random() % 6; left > 0; --left) text += words[random() % words.size()] + (left > 1 ? "." : "");
    return text;
  };
  const auto maybe = [&](const std::string& text) { return random() % 16 == 0 ? std::nullopt : std::optional(text); };
  int past_first_group = 0;
  for (int round = 0; round < 40; ++round) {
    const auto name = [&] { return std::to_string(random() % (1 + round / 4)); };
    std::vector<Route> routes(random() % 300);
    for (Route& route : routes) {
      route.match = {maybe(name()), maybe(name()), maybe(topic({"a", "b", "ab", "", "*", "#"}))};
      if (random() % 10 == 0) route.from_queue = "q";
    }
    const Router router(routes);
    for (int i = 0; i < 200; ++i) {
      const std::string vhost = name(), exchange = name(), key = topic({"a", "b", "ab", "", "*", "c"});
      const auto first = std::ranges::find_if(router.routes(), [&](const Route& route) {
        const Match& match = route.match;
        return !route.from_queue && match.vhost.value_or(vhost) == vhost &&
               match.exchange.value_or(exchange) == exchange &&
               plainly_matches(split(match.routing_key.value_or("#"), '.'), split(key, '.'));
      });
      const Route* expected = first == router.routes().end() ? nullptr : &*first;
      REQUIRE(router.find(vhost, exchange, key) == expected);
      if (expected && first - router.routes().begin() >= 128) ++past_first_group;
    }
  }
  CHECK(past_first_group > 100);
}

TEST_SUITE_END();

}  // namespace tarry::config
