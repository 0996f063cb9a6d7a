#include "daemon/intake/intake.hpp"

#include <doctest/doctest.h>

#include <bit>
#include <cmath>

#include "daemon/intake/arrivals.hpp"
#include "daemon/text.hpp"
#include "proto/table.hpp"

namespace tarry::intake {
namespace {

using namespace std::literals;
using config::Route;
using proto::Bytes;
using proto::Property;
using store::Change;

constexpr Millis kNow = 1'800'000'000'000;  // 2027-01-15T08:00:00Z
constexpr Millis kMaxDelay = 3650LL * 86'400'000;

// One field of a table.
template <std::integral T>
std::string number(Bytes name, char tag, T value) {
  std::string out;
  proto::Writer(out).short_text(name).number(tag).number(value);
  return out;
}
std::string real(Bytes name, double value) { return number(name, 'd', std::bit_cast<std::uint64_t>(value)); }
std::string text(Bytes name, Bytes value, char tag = 'S') {
  return number(name, tag, static_cast<std::uint32_t>(value.size())).append(value);
}
std::string nothing(Bytes name) { return number(name, 'V', '\0').substr(0, name.size() + 2); }
std::string delay(std::int32_t ms) { return number("x-delay", 'I', ms); }

struct Desk {
  Publish publish(const std::string& table) {
    proto::Properties all = properties;
    all.set(Property::kHeaders, table);
    encoded = all.encoded();
    return {"/", "orders", "key", {body_size, encoded}, to_delayed_exchange};
  }

  std::string describe(const Change& change) {
    last = change.message;
    const std::string key = last.key.empty() ? "" : " " + last.key;
    if (change.kind == Change::Kind::kCancel) return "cancel" + key;
    if (last.parked) return "park" + key + ": " + last.failures.last_error;
    return (change.kind == Change::Kind::kKeep ? "keep " : "hold ") + std::to_string(last.due - kNow) + key;
  }

  std::string fate(const std::string& table, std::int64_t now_us = kNow * 1000) {
    const Decision decision = decide(publish(table), Rules{settings}, now_us, lane);
    if (const auto* refusal = std::get_if<Refusal>(&decision))
      return std::to_string(static_cast<int>(refusal->close.code)) + " " + refusal->close.text;
    return std::holds_alternative<Pass>(decision) ? "pass" : describe(std::get<Hold>(decision).change);
  }

  std::string queued(const std::string& table, const Route& route) {
    return describe(decide_queued(publish(table), route, settings, kNow * 1000));
  }

  void check(std::initializer_list<std::pair<std::string, std::string>> cases) {
    for (const auto& [table, expected] : cases) {
      INFO(printable(table));
      CHECK(fate(table) == expected);
    }
  }

  void check_refused(const std::string& words, std::initializer_list<std::string> tables) {
    for (const std::string& table : tables) {
      const std::string told = fate(table);
      INFO(printable(table), ": ", told);
      CHECK(told.starts_with("406 PRECONDITION_FAILED"));
      CHECK(told.find(words) != std::string::npos);
    }
  }

  // The x-delay-id that a store would give the last message.
  std::string released_id() const {
    return text("x-delay-id", store::IdSource().next(kNow * 1000, last.due, last.id_mark).text());
  }

  std::string stored_headers() const { return std::string(proto::Properties(last.properties).headers()); }

  config::Settings settings;
  proto::Properties properties;
  std::uint64_t body_size = 0;
  bool to_delayed_exchange = false;
  std::string encoded;
  std::shared_ptr<const store::Lane> lane;
  store::Message last;
};

TEST_CASE_FIXTURE(Desk, "intake: every spelling of x-delay") {
  const Bytes name = "x-delay";
  check({{number(name, 'b', std::int8_t{127}), "hold 127"},
         {number(name, 'B', std::uint8_t{200}), "hold 200"},
         {number(name, 's', std::int16_t{3000}), "hold 3000"},
         {number(name, 'u', std::uint16_t{60000}), "hold 60000"},
         {delay(5), "hold 5"},
         {number(name, 'i', 4'000'000'000U), "hold 4000000000"},
         {number(name, 'l', 1LL << 32), "hold 4294967296"},
         {number(name, 'L', kMaxDelay), "hold 315360000000"},
         {number(name, 'f', std::bit_cast<std::uint32_t>(1500.0F)), "hold 1500"},
         {real(name, 1000.001), "hold 1001"},
         {real(name, 1e-9), "hold 1"},
         {number(name, 'D', std::uint8_t{1}) + "\0\0\0\x19"s, "hold 3"},
         {text(name, "3000"), "hold 3000"},
         {text(name, " \t3000.0\r\n"), "hold 3000"},
         {text(name, "+2.5"), "hold 3"},
         {text(name, "1.0E7"), "hold 10000000"},
         {text(name, "007", 'x'), "hold 7"},
         {delay(1) + delay(2), "hold 1"}});
  for (const std::string& table : {""s, delay(0), delay(-5), real(name, -0.5), text(name, "-3000"), text(name, "0"),
                                   nothing(name), number(name, 'l', INT64_MIN), text("X-Delay", "5"),
                                   text("note", "x-delay"), text("inner", delay(5), 'F'), "\1?U"s})
    check({{table, "pass"}});
  check_refused("x-delay", {text(name, "soon"), text(name, ""), text(name, "5s"), text(name, "1,5"), text(name, "0x10"),
                            text(name, "nan"), text(name, "inf"), text(name, "+-1"), real(name, HUGE_VAL),
                            number(name, 't', '\1'), number(name, 'T', 5LL), text(name, "", 'A')});
  check_refused("max_delay", {number(name, 'l', kMaxDelay + 1), number(name, 'l', INT64_MAX), real(name, 1e300)});
  CHECK(fate(delay(5), kNow * 1000 + 1) == "hold 6");
}

TEST_CASE_FIXTURE(Desk, "intake: every spelling of x-deliver-at") {
  const Bytes name = "x-deliver-at";
  const std::string in_a_second = number(name, 'l', kNow + 1000);
  check({{in_a_second, "hold 1000"},
         {real(name, kNow + 0.5), "hold 1"},
         {text(name, " 1800000001000 "), "hold 1000"},
         {number(name, 'T', kNow / 1000 + 2), "hold 2000"},
         {text(name, "2027-01-15T08:00:03Z"), "hold 3000"},
         {text(name, "2027-01-15 09:30:00.0001+01:30"), "hold 1"},
         {text(name, "1999-01-01T00:00:00Z"), "hold 0"},
         {number(name, 'l', kNow - 1), "hold 0"},
         {in_a_second + delay(500), "hold 1000"},
         {in_a_second + delay(1500), "hold 1500"},
         {in_a_second + delay(-1500), "hold 1000"},
         {nothing(name), "pass"}});
  check_refused("ambiguous", {text(name, "2027-01-15T08:00:03"), number(name, 'l', kNow / 1000), text(name, "5")});
  check_refused("x-deliver-at", {text(name, "tomorrow"), text(name, "2027-02-30T00:00:00Z"), number(name, 't', '\1'),
                                 number(name, 'T', UINT64_MAX), number(name, 'l', kNow + kMaxDelay + 1)});
}

TEST_CASE_FIXTURE(Desk, "intake: keys, modes and cancels") {
  const std::string key = text("x-delay-key", "k"), longest(255, 'k');
  check({{key, "hold 0 k"},
         {key + delay(-5), "hold 0 k"},
         {key + delay(5) + text("x-delay-mode", "replace"), "hold 5 k"},
         {key + text("x-delay-mode", "keep"), "keep 0 k"},
         {number("x-delay-key", 's', std::int16_t{-42}), "hold 0 -42"},
         {text("x-delay-key", longest), "hold 0 " + longest},
         {nothing("x-delay-key"), "pass"},
         {number("x-delay-cancel", 'I', 42), "cancel 42"},
         {text("x-delay-cancel", "c") + key + text("x-delay", "soon"), "cancel c"}});
  check_refused("x-delay-key", {text("x-delay-key", ""), text("x-delay-key", longest + "k"), real("x-delay-key", 1)});
  check_refused("x-delay-mode", {key + text("x-delay-mode", "Keep"), key + number("x-delay-mode", 'I', 1)});
  check_refused("x-delay-cancel", {text("x-delay-cancel", ""), nothing("x-delay-cancel")});
}

TEST_CASE_FIXTURE(Desk, "intake: what is stored differs from the publish only in tarry's own headers") {
  const std::string other = text("\xff", "\0"sv) + text("CC", "", 'A');
  const std::pair<std::string, std::string> cases[] = {
      {other + number("x-delay", 'B', '\5') + other, other + delay(-5) + other},
      {number("x-delay", 'i', 1U << 31), delay(INT32_MIN)},
      {number("x-delay", 'l', 5LL), number("x-delay", 'l', -5LL)},
      {real("x-delay", 4.5), real("x-delay", -5)},
      {number("x-delay", 'i', 3'000'000'000U), number("x-delay", 'l', -3'000'000'000LL)},
      {text("x-delay", " 2.5"), text("x-delay", "-3")},
      {delay(1) + delay(2), delay(-1)},
      {delay(-7) + text("x-delay-key", "k") + text("x-delay-mode", "keep"), delay(-7)},
      {text("x-delay-id", "old") + number("x-deliver-at", 'l', kNow) + other, other}};
  properties.set(Property::kMessageId, "id");
  properties.set(Property::kExpiration, "9");
  for (const auto& [table, stored] : cases) {
    INFO(printable(table));
    fate(table);
    CHECK(last.properties == publish(stored).header.properties);
    CHECK((last.routing_key == "key" && *last.lane == store::Lane{"/", "orders", ""}));
  }
}

TEST_CASE_FIXTURE(Desk, "intake: what could never be released is refused, but only if it would be held") {
  check_refused("CC", {delay(1) + text("CC", "key"), delay(1) + text("BCC", "key")});
  check_refused("cannot be read", {delay(1) + "\1?U", delay(1) + text("inner", real("n", HUGE_VAL), 'F')});
  body_size = 16 << 20;
  check({{delay(1), "hold 1"}});
  ++body_size;
  check_refused("max_message_size", {delay(1)});
  check({{delay(0), "pass"}});
}

TEST_CASE_FIXTURE(Desk, "intake: direct reply-to needs the address of a channel, which a queue does not have") {
  const auto needs_address = [&](const std::string& table) {
    return std::get<Hold>(decide(publish(table), Rules{settings}, kNow * 1000, lane)).needs_reply_address;
  };
  properties.set(Property::kReplyTo, "replies");
  CHECK(!needs_address(delay(1)));
  properties.set(Property::kReplyTo, "amq.rabbitmq.reply-to");
  CHECK(needs_address(delay(1)));
  CHECK(!needs_address(text("x-delay-cancel", "k")));
  check({{delay(0), "pass"}});
  CHECK(queued(delay(1), {}).starts_with("park: reply_to"));
}

TEST_CASE_FIXTURE(Desk, "intake: the same delay again is a forward only from a delayed exchange to an ordinary one") {
  fate(delay(5000));
  const std::string from_ordinary = released_id();
  to_delayed_exchange = true;
  fate(delay(5000));
  const std::string from_delayed = released_id();
  check({{from_delayed + delay(5000), "hold 5000"}});
  to_delayed_exchange = false;
  check({{from_delayed + delay(5000), "pass"},
         {from_delayed + text("x-delay", "5000"), "pass"},
         {from_delayed + delay(5001), "hold 5001"},
         {from_ordinary + delay(5000), "hold 5000"},
         {text("x-delay-id", "other") + delay(5000), "hold 5000"}});
  CHECK(queued(from_delayed + delay(5000), {.delay_ms = 70}) == "hold 70");
}

TEST_CASE_FIXTURE(Desk, "intake: a released x-delay that was read as unsigned names no time") {
  const auto wide = [](Millis ms) { return number("x-delay", 'l', ms); };
  const Millis misread = (1LL << 32) - 5000;
  fate(delay(5000));
  const std::string id = released_id();
  last.id_mark = 0;
  const std::string format_1_id = released_id();
  for (const bool delayed : {false, true}) {
    to_delayed_exchange = delayed;
    check({{id + wide(misread), "pass"},
           {format_1_id + wide(misread), "pass"},
           {id + text("x-delay", "18446744073709546616"), "pass"},
           {id + wide(3'000'000'000), "hold 3000000000"},
           {wide(misread), "hold 4294962296"}});
  }
}

TEST_CASE_FIXTURE(Desk, "intake: a forward is still known after a second hold, which had no new delay") {
  const std::string misread = number("x-delay", 'l', (1LL << 32) - 60'000), key = text("x-delay-key", "k");
  to_delayed_exchange = true;
  fate(delay(60'000));
  to_delayed_exchange = false;
  SUBCASE("of the negative number") { CHECK(queued(released_id() + delay(-60'000), {}) == "hold 0"); }
  SUBCASE("of the same delay") { CHECK(fate(released_id() + delay(60'000) + key) == "hold 0 k"); }
  SUBCASE("of the number read as unsigned") { CHECK(fate(released_id() + misread + key) == "hold 0 k"); }
  CHECK(proto::find_field(stored_headers(), "x-delay")->integer() == -60'000);
  check({{released_id() + misread, "pass"}, {released_id() + delay(60'000), "pass"}});
}

TEST_CASE_FIXTURE(Desk, "intake: routes") {
  Route& route = settings.routes.emplace_back(Route{.name = "r", .match = {.exchange = "orders"}});
  SUBCASE("delay is for messages that name no time") {
    route.delay_ms = 900;
    check({{"", "hold 900"}, {delay(-5), "hold 900"}, {delay(0), "hold 0"}, {delay(5), "hold 5"}});
    CHECK(last.lane->route == "r");
    route.match.exchange = "other";
    check({{"", "pass"}, {delay(5), "hold 5"}});
    CHECK(last.lane->route.empty());
  }
  SUBCASE("hold: false beats every header but a cancel") {
    route.hold = false;
    check({{delay(5), "pass"}, {text("x-delay", "soon"), "pass"}, {text("x-delay-key", "k"), "pass"}});
    check({{text("x-delay-cancel", "k"), "cancel k"}});
  }
  SUBCASE("hold: false applies to a delayed exchange only if it names it") {
    route.hold = false;
    to_delayed_exchange = true;
    check({{delay(5), "pass"}});
    route.match = {.vhost = "/"};
    check({{delay(5), "hold 5"}});
    to_delayed_exchange = false;
    check({{delay(5), "pass"}});
  }
  SUBCASE("max_delay") {
    route.max_delay_ms = 10;
    check({{delay(10), "hold 10"}});
    check_refused("max_delay", {delay(11), number("x-deliver-at", 'l', kNow + 11)});
  }
  SUBCASE("to removes CC and BCC") {
    route.policy = std::make_shared<store::Policy>(store::Policy{{.routing_key = "timeout"}});
    fate(text("CC", "", 'A') + delay(5) + text("BCC", "", 'A'));
    CHECK(stored_headers() == delay(-5));
    CHECK((last.target_exchange() == "orders" && last.target_routing_key() == "timeout"));
  }
  SUBCASE("delay_from: expiration") {
    route.delay_from_expiration = true;
    check({{"", "pass"}});
    for (const auto& [expiration, table, expected, released] :
         {std::tuple{"3000", ""s, "hold 3000", "0"}, {"3000", delay(5), "hold 5", "3000"}}) {
      properties.set(Property::kExpiration, expiration);
      check({{table, expected}});
      CHECK(proto::Properties(last.properties).get(Property::kExpiration) == released);
    }
    properties.set(Property::kExpiration, "soon");
    check({{"", "pass"}});
  }
}

TEST_CASE_FIXTURE(Desk, "intake: a message from a queue backs off by attempt, and is parked if it cannot be held") {
  const Route backs_off{.backoff_ms = {1000, 10'000}}, plain{.delay_ms = 70};
  const auto attempt = [](std::int32_t count) { return number("x-delay-attempt", 'I', count); };
  CHECK(queued("", backs_off) == "hold 1000");
  CHECK(stored_headers() == attempt(1));
  CHECK(queued(attempt(1), backs_off) == "hold 10000");
  CHECK(stored_headers() == attempt(2));
  CHECK(queued(attempt(2), backs_off) == "park: backoff ran out after 2 attempts");
  CHECK(queued(attempt(-1), backs_off).starts_with("park: header x-delay-attempt"));
  CHECK(queued("", plain) == "hold 70");
  CHECK(queued(delay(5), plain) == "hold 5");
  CHECK(queued("", {}) == "hold 0");
  CHECK(queued(text("x-delay-cancel", "k"), plain) == "cancel k");

  const std::string keyed = text("x-delay-key", "k") + text("x-delay-mode", "keep");
  CHECK(queued(keyed + text("x-delay", "soon"), plain).starts_with("park: header x-delay"));
  CHECK(stored_headers() == text("x-delay", "soon"));
  CHECK(decide_queued(publish(keyed + attempt(2)), backs_off, settings, 0).kind == Change::Kind::kKeep);
}

TEST_CASE("text: what could upset a terminal or a log is escaped") {
  CHECK(printable("plain é 日本 😀") == "plain é 日本 😀");
  CHECK(printable("a\n\x1b[0m\x7f\0"sv) == "a\\x0a\\x1b[0m\\x7f\\x00");
  CHECK(printable("\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe6\x97") == "\\xc2\\x9b \\xc0\\xaf \\xed\\xa0\\x80 \\xe6\\x97");
}

TEST_CASE("text: RFC 3339") {
  CHECK(format_rfc3339(kNow + 7) == "2027-01-15T08:00:00.007Z");
  for (const Millis time : {Millis{0}, kNow + 250, store::kLatestDue})
    CHECK(parse_rfc3339(format_rfc3339(time)) == time);
  for (const char* same : {"2027-01-15t08:00:00z", "2027-01-15 03:00:00-05:00", "2027-01-15T13:30:00.000000+0530",
                           "2027-01-15T07:59:60Z", "2027-01-15T07:59:59.9990001Z"})
    CHECK_MESSAGE(parse_rfc3339(same) == kNow, std::string(same));
  for (const char* wrong : {"", "2027-01-15", "2027-01-15T08:00Z", "2027-01-15T08:00:00", "2027-1-15T08:00:00Z",
                            "2027-02-29T08:00:00Z", "2027-00-15T08:00:00Z", "2027-01-15T24:00:00Z",
                            "2027-01-15T08:00:00.Z", "2027-01-15T08:00:00+01", "2027-01-15T08:00:00Zx"})
    CHECK_MESSAGE(!parse_rfc3339(wrong), std::string(wrong));
}

TEST_CASE_FIXTURE(Desk, "an arrival is the later of the broker's stamp and the end of the second of its last death") {
  const auto arrival = [&](const std::string& table) { return stamped_arrival(publish(table).header.properties); };
  const auto death = [](std::int64_t count, Millis time) {
    return text("", number("count", 'l', count) + number("time", 'T', time / 1000), 'F').substr(1);
  };
  const std::string stamp = number("timestamp_in_ms", 'l', kNow);
  CHECK(arrival(stamp) == kNow + 1);
  CHECK(arrival(stamp + text("x-death", death(1, kNow + 5400) + death(1, kNow + 2000), 'A')) == kNow + 6000);
  CHECK(arrival(stamp + text("x-death", death(1, kNow - 9000), 'A')) == kNow + 1);
  CHECK(!arrival(stamp + text("x-death", death(2, kNow + 5400), 'A')));
  CHECK(!arrival(stamp + text("x-death", "nonsense")));
  CHECK(!arrival(text("x-death", death(1, kNow), 'A')));
  CHECK(!arrival(text("timestamp_in_ms", "yesterday")));
}

}  // namespace
}  // namespace tarry::intake
