// One vhost's release against the model broker, with the store's part played by hand.
#include "daemon/release/vhost.hpp"

#include <doctest/doctest.h>
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <sstream>

#include "tests/unit/simulation/broker.hpp"

namespace tarry::release {
namespace {

using namespace simulation;

struct Release : Witness {
  Release() {
    spdlog::set_default_logger(
        std::make_shared<spdlog::logger>("", std::make_shared<spdlog::sinks::ostream_sink_st>(log)));
    pass(200);
  }
  ~Release() override { log::set_up("off"); }

  void send(const std::string& exchange, std::size_t count = 1) {
    std::vector<store::Message> messages(count);
    for (store::Message& message : messages)
      message = {.id = {++made},
                 .lane = std::make_shared<store::Lane>(store::Lane{"/", exchange}),
                 .properties = std::string(2, '\0')};
    vhost.send(messages);
  }

  void pass(Millis duration) {
    for (const Millis end = now + duration; now < end; now += 10) {
      if (now % 200 == 0) vhost.tick(now, true);
      for (const auto& done : std::exchange(dialed, {})) {
        const auto pipe = std::make_shared<Pipe>(Pipe{1U << 20});
        connections.emplace_back(broker, pipe);
        pipe->status.reading = true;
        done({std::make_unique<PipeWire>(pipe), {.user = std::string(kOwnUser)}});
      }
      for (BrokerConnection& connection : connections) {
        connection.pipe().serve_tarry(std::string::npos);
        connection.read(std::string::npos);
        connection.finish_work();
      }
    }
  }

  void routed(bool, const Command&, bool, bool) override { ++arrived; }
  bool logged(std::string_view words) const { return log.view().find(words) != std::string::npos; }

  std::ostringstream log;
  Millis now = 0;
  std::int64_t made = 0;
  std::size_t arrived = 0, given_back = 0;
  Dice dice{1};
  Broker broker{dice, *this};
  std::list<BrokerConnection> connections;
  std::vector<std::function<void(net::Dialed)>> dialed;
  upstream::Account account{[this](Millis, const auto& done) {
    dialed.push_back(done);
    return nullptr;
  }};
  config::Settings settings;
  Events events;
  Surroundings surroundings{account, settings, events, [] { return 0; },
                            [this](const std::vector<store::Settlement>& settlements, std::int64_t) {
                              given_back += std::ranges::count(settlements, store::Settlement::Kind::kGiveBack,
                                                               &store::Settlement::kind);
                            }};
  Vhost vhost{surroundings, "/", [] {}, 0};
};

TEST_CASE_FIXTURE(Release, "vhost: what was claimed before the store heard of a hold cannot overtake what went back") {
  broker.stuck = {"a"};
  send("a", 200);
  pass(1000);
  REQUIRE((given_back > 0 && arrived + given_back == 200));
  broker.stuck.clear();
  pass(200);

  arrived = given_back = 0;
  send("a");
  pass(200);
  CHECK((arrived == 0 && given_back == 1));
  vhost.demands_heard(1);
  send("a");
  pass(200);
  CHECK((arrived == 1 && given_back == 1));
}

TEST_CASE_FIXTURE(Release, "vhost: the log calls an exchange no longer stuck only when its queue has confirmed") {
  broker.stuck = {"a"};
  send("a");
  pass(3000);
  REQUIRE(logged("exchange 'a' in vhost '/' is stuck"));
  SUBCASE("an alarm comes and goes") {
    broker.alarm = true;
    send("b");
    pass(3000);
    REQUIRE(logged("the broker blocks release"));
    broker.alarm = false;
  }
  SUBCASE("its connection is lost") {
    connections.front().force_close();
    pass(600);
    vhost.demands_heard(1);
    send("a");
  }
  pass(3000);
  CHECK_FALSE(logged("no longer stuck"));
  CHECK_FALSE(logged("exchange 'b'"));
  broker.stuck.clear();
  pass(400);
  CHECK(logged("exchange 'a' in vhost '/' is no longer stuck"));
}

TEST_CASE_FIXTURE(Release, "vhost: a channel limit that another connection meets costs the shared ones one channel") {
  broker.exchanges.insert("e");
  broker.stuck = {"a"};
  for (const char* exchange : {"a", "b", "c", "d", "e"}) send(exchange);
  pass(100);
  broker.own_channel_limit = 0;
  send("a", 200);
  pass(100);
  REQUIRE(connections.size() == 2);
  broker.own_channel_limit = 5;

  // Two find a channel beside that of "a", and so may fill it. The last would be rationed.
  broker.stuck = {"a", "b", "c"};
  arrived = 0;
  send("b", 100);
  send("c", 100);
  pass(100);
  CHECK(arrived == 200);
}

}  // namespace
}  // namespace tarry::release
