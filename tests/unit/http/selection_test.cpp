#include "daemon/http/selection.hpp"

#include <doctest/doctest.h>

#include "proto/content.hpp"
#include "proto/table.hpp"

namespace tarry::http {
namespace {

constexpr Millis kNow = 1'800'000'000'000;

Selection select(Pairs query, Millis now = kNow) {
  Params params(std::move(query));
  Selection selection(params, now);
  params.finish();
  return selection;
}

TEST_CASE("times are absolute, or count from now") {
  const auto time = [](const char* text) { return Params(Pairs{{"t", text}}).time("t", kNow).value(); };
  CHECK(time("now") == kNow);
  CHECK(time("10m") == kNow + 600'000);
  CHECK(time("+1h30m") == kNow + 5'400'000);
  CHECK(time("-2s") == kNow - 2000);
  CHECK(time("2027-01-15T09:00:00+01:00") == kNow);
  CHECK(time("1800000000001") == kNow + 1);
  for (const char* unclear : {"", "10", "1800000000", "2027-01-15", "2027-01-15T09:00:00", "-100000d", "--1h"})
    CHECK_THROWS_AS(time(unclear), BadRequest);
}

TEST_CASE("a filter that could widen a change is refused") {
  for (const char* name :
       {"id", "vhost", "key", "state", "message_id", "header", "body_contains", "due_before", "cursor"})
    CHECK_THROWS_AS(select({{name, ""}}), BadRequest);
  CHECK_THROWS_AS(select({{"exchnage", "a"}}), BadRequest);
  CHECK_THROWS_AS(select({{"key", "a"}, {"key", "b"}}), BadRequest);
  CHECK_THROWS_AS(select({{"header", "name"}}), BadRequest);
  CHECK_THROWS_AS(select({{"state", "late"}}), BadRequest);
  CHECK_THROWS_AS(select({{"cursor", std::string(80, 'f')}}), BadRequest);
  CHECK(select({{"exchange", ""}}).next_query(1).exchange == "");
  CHECK_FALSE(select({}).filtered());
}

TEST_CASE("a cursor keeps its place and the time that the work began, and is no filter") {
  Selection first = select({{"due_before", "10m"}});
  const store::Position place{kNow + 5, {9, 8, 7}};
  first.advance(place);
  const Selection later = select({{"due_before", "10m"}, {"cursor", first.cursor()}}, kNow + 60'000);
  CHECK(later.began() == kNow);
  CHECK(later.next_query(1).due_before == kNow + 600'000);
  CHECK((later.next_query(1).from == place));
  CHECK_FALSE(select({{"cursor", first.cursor()}}).filtered());
}

TEST_CASE("filters that scan") {
  std::string headers;
  proto::Writer writer(headers);
  proto::write_text_field(writer, "name", "a=b");
  proto::write_integer_field(writer, "order", 1042);
  proto::write_flag_field(writer, "paid", false);
  proto::Properties properties;
  properties.set(proto::Property::kHeaders, headers);
  properties.set(proto::Property::kMessageId, "m1");
  store::Message message{.routing_key = "created", .properties = properties.encoded(), .body = {"ab\0cd", 5}};

  CHECK(select({{"header", "name=a=b"}, {"header", "order=1042"}, {"header", "paid=false"}}).matches(message));
  CHECK_FALSE(select({{"header", "order=1042"}, {"header", "paid=true"}}).matches(message));
  CHECK_FALSE(select({{"header", "absent="}}).matches(message));
  CHECK(select({{"message_id", "m1"}, {"body_contains", "cd"}, {"routing_key", "created"}}).matches(message));
  CHECK_FALSE(select({{"body_contains", "bc"}}).matches(message));
  CHECK_FALSE(select({{"routing_key", ""}}).matches(message));

  CHECK(select({{"state", "pending"}}).matches(message));
  message.failures.attempts = 1;
  CHECK(select({{"state", "retrying"}}).matches(message));
  message.in_flight = true;
  CHECK_FALSE(select({{"state", "retrying"}}).matches(message));

  const store::Message damaged{.damaged = true};
  CHECK_FALSE(select({{"routing_key", ""}}).matches(damaged));
  CHECK_FALSE(select({{"message_id", "m1"}}).matches(damaged));
}

}  // namespace
}  // namespace tarry::http
