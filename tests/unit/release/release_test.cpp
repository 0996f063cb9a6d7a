// Back-off, and the windows, budget and rates of flights.
#include <doctest/doctest.h>

#include "daemon/release/failure.hpp"
#include "store/flights.hpp"

namespace tarry::release {
namespace {

using store::Flights;
using store::Message;
using store::Remedy;
using Ending = store::Settlement::Kind;
using Why = Failure::Kind;

Message message_to(const std::string& exchange, const std::string& routing_key = "", const std::string& route = "") {
  static std::int64_t made = 0;
  return {.id = {++made},
          .lane = std::make_shared<store::Lane>(store::Lane{"/", exchange, route}),
          .routing_key = routing_key,
          .properties = std::string(2, '\0'),
          .body = routing_key};
}

// The waits between attempts that all fail, until it is parked.
std::vector<Millis> back_offs(Millis retry_for_ms, Millis outage_ms = 0) {
  std::vector<Millis> waits;
  Message message = message_to("a");
  message.due = 1000;
  for (RetryClock clock{message.due, 0, retry_for_ms};; clock.now = message.due) {
    if (waits.size() == 2 && outage_ms) clock.available_since = clock.now += outage_ms;
    const store::Settlement settlement = after_failure(message, {Why::kNacked, "no"}, clock);
    CHECK(settlement.failures.attempts == waits.size() + 1);
    CHECK((settlement.failures.scheduled == 1000 && settlement.failures.last_error == "no"));
    CHECK(settlement.failures.kind == Why::kNacked);
    if (settlement.kind == Ending::kPark) return waits;
    waits.push_back(settlement.retry_at - clock.now);
    message.due = settlement.retry_at;
    message.failures = settlement.failures;
  }
}

TEST_CASE("failure: back-off doubles until retry_for is spent, and an outage spends none of it") {
  CHECK(back_offs(10'000) == std::vector<Millis>{500, 1000, 2000, 4000, 2500});
  CHECK(back_offs(10'000, 3'600'000) == std::vector<Millis>{500, 1000, 2000, 4000, 3500});
  CHECK(back_offs(0).empty());
  CHECK(back_offs(86'400'000)[70] == 600'000);
}

TEST_CASE("failure: a route's remedy is for its own kind of failure alone") {
  Message message = message_to("a");
  const auto ending = [&](Why why) { return after_failure(message, {why, ""}, {0, 0, 1000}).kind; };
  CHECK((ending(Why::kUnroutable) == Ending::kRetry && ending(Why::kNacked) == Ending::kRetry));
  message.policy = std::make_shared<store::Policy>(store::Policy{.unroutable = Remedy::kDrop, .nacked = Remedy::kPark});
  CHECK(ending(Why::kUnroutable) == Ending::kRemove);
  CHECK((ending(Why::kNacked) == Ending::kPark && ending(Why::kStale) == Ending::kPark));
  for (const Why why : {Why::kRefused, Why::kBrokeConnection, Why::kUnreadable}) CHECK(ending(why) == Ending::kRetry);
}

// Takes all that there is room for, and returns how many.
std::int64_t fill(Flights& flights, Message message, const store::Demand& demand, Millis now) {
  std::int64_t taken = 0;
  flights.begin_claim(demand, now);
  for (; flights.room(message.destination(), demand, now).any(); ++taken) {
    message.id = message_to("").id;
    flights.add(message);
  }
  return taken;
}

TEST_CASE("flights: windows bound a lane and a vhost, and open as flights end") {
  Flights flights;
  const store::Demand demand{{"/"}};
  CHECK(fill(flights, message_to("a"), {{"other"}}, 0) == 0);
  CHECK(fill(flights, message_to("a"), demand, 0) == Flights::kWidestWindow.messages);
  const store::Id one = flights.all().begin()->first;
  const Flights::Flight flight = flights.remove(one, Ending::kRemove).value();
  CHECK_FALSE(flights.remove(one, Ending::kRemove));
  CHECK(flights.room(flight.destination, demand, 0).messages == 1);
  flights.put_back(one, flight);
  CHECK_FALSE(flights.room(flight.destination, demand, 0).any());
  CHECK(fill(flights, message_to("large", std::string(Flights::kWidestWindow.bytes, 'b')), demand, 0) == 1);
  for (int lane = 0; lane < 20; ++lane) fill(flights, message_to(std::to_string(lane)), demand, 0);
  CHECK(std::ssize(flights.all()) == Flights::kVhostWindow + 13 * Flights::kNarrowestWindow);
}

TEST_CASE("flights: a rate holds across a route's lanes, and no step of the clock makes a burst or a stall") {
  Flights flights;
  const store::Demand demand{{"/"}, {{"slow", 250}}};
  const Message a = message_to("a", "", "slow"), b = message_to("b", "", "slow");
  for (const Millis start : {5'000'000, 1'000'000, 9'000'000}) {
    std::int64_t taken = 0;
    for (Millis now = start; now < start + 1000; now = flights.room(a.destination(), demand, now).opens_at)
      taken += fill(flights, a, demand, now) + fill(flights, b, demand, now);
    CHECK((taken >= 249 && taken <= 256));
  }
}

TEST_CASE("flights: a window starts small, widens with each answer, and narrows again with a give-back") {
  Flights flights;
  const store::Demand demand{.vhosts = {"/"}, .first_window = 128};
  const auto end_all = [&](Ending ending) {
    while (!flights.all().empty()) flights.remove(store::Id(flights.all().begin()->first), ending);
  };
  for (const std::int64_t window : {128, 256, 512, 1024, 1024}) {
    CHECK(fill(flights, message_to("a"), demand, 0) == window);
    end_all(Ending::kRemove);
  }
  fill(flights, message_to("a"), demand, 0);
  end_all(Ending::kGiveBack);
  CHECK(fill(flights, message_to("a"), demand, 0) == 128);
}

TEST_CASE("flights: stuck destinations leave the others a little at once, and soon all") {
  Flights flights;
  const store::Demand demand{.vhosts = {"/"}, .first_window = 128};
  for (int lane = 0; lane < 2000; ++lane) fill(flights, message_to(std::to_string(lane)), demand, 0);
  CHECK(std::ssize(flights.all()) < Flights::kVhostWindow + 2000 * Flights::kNarrowestWindow);
  CHECK(fill(flights, message_to("healthy"), demand, 0) == Flights::kNarrowestWindow);
  CHECK(fill(flights, message_to("later"), demand, 500) == 128);
}

TEST_CASE("flights: a vhost is held to its share for as long as its messages may be in memory") {
  Flights flights;
  store::Demand demand{{"/"}};
  for (int lane = 0; lane < 100; ++lane) flights.add(message_to(std::to_string(lane), std::string(200 << 10, 'b')));
  const auto largest = [&](std::int64_t bytes_in_memory, Millis now) {
    demand.spare_bytes = store::kReleaseBudget - bytes_in_memory;
    flights.begin_claim(demand, now);
    return flights.room(message_to("a").destination(), demand, now).largest;
  };
  CHECK(largest(0, 0) > Flights::kSmallMessage);
  CHECK(largest(Flights::kMostVhostBytes, 600) == Flights::kTinyMessage);
  CHECK(largest(Flights::kMostVhostBytes, 1000) > Flights::kSmallMessage);
}

TEST_CASE("flights: one budget covers all vhosts, and its second half is for small messages") {
  Flights flights;
  store::Demand demand{{"/"}};
  const auto room = [&](std::int64_t spare_bytes) {
    demand.spare_bytes = spare_bytes;
    flights.begin_claim(demand, 0);
    return flights.room(message_to("a").destination(), demand, 0);
  };
  CHECK(room(store::kReleaseBudget / 2).largest > 512 << 20);
  CHECK(room(store::kReleaseBudget / 2 - 1).largest == Flights::kSmallMessage);
  CHECK((room(1).any() && !room(0).any()));
}

}  // namespace
}  // namespace tarry::release
