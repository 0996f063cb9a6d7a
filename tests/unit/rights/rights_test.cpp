// Questions to the model broker: the prober, the desk of tarry's account, and what they remember.
#include <doctest/doctest.h>
#include <algorithm>

#include <list>

#include "daemon/log.hpp"
#include "daemon/rights/vhost_desk.hpp"
#include "tests/unit/simulation/broker.hpp"

namespace tarry::rights {
namespace {

using namespace simulation;

const proto::Properties no_properties;

struct Upstream : Witness {
  Upstream() { log::set_up("off"); }

  void arrived(bool, const Command& command) override {
    keys.emplace_back(proto::Publish::read(command.arguments).routing_key);
  }
  void routed(bool, const Command&, bool, bool) override { FAIL("a probe was delivered"); }

  std::vector<std::string> keys;  // of the probes
  Dice dice{1};
  Broker broker{dice, *this};
};

TEST_CASE_FIXTURE(Upstream, "prober: each question gets its own verdict, in order, at a cost that grows evenly") {
  const auto pipe = std::make_shared<Pipe>();
  BrokerConnection connection{broker, pipe};
  PipeWire wire{pipe};
  Prober prober(wire, 1, 4096);
  std::vector<int> expected, verdicts;
  std::size_t odds = 1;
  SUBCASE("all are refused") {}
  SUBCASE("some are") { odds = 10; }
  SUBCASE("none is") { odds = SIZE_MAX; }
  for (int i = 0; i < 100; ++i) {
    const int code = expected.emplace_back(dice.one_in(odds) ? 403 + static_cast<int>(dice.below(2)) : 0);
    prober.ask(Question({code == 404 ? "missing" : "a", code == 403 ? kDeniedToClients : "key", no_properties}),
               [&](const Verdict& verdict) { verdicts.push_back(verdict ? static_cast<int>(verdict->code) : 0); });
  }
  for (prober.flush(); pipe->flush() > 0;) {
    connection.read(std::string::npos);
    connection.finish_work();
    const std::string bytes = std::exchange(pipe->to_tarry, {});
    for (proto::Bytes rest = bytes; const auto frame = proto::read_frame(rest, kBrokersTune.frame_max);) {
      rest.remove_prefix(frame->whole.size());
      prober.on_frame(*frame);
      dice.one_in(50) ? prober.renew() : prober.flush();
    }
  }
  CHECK(verdicts == expected);
  CHECK(prober.idle());
  CHECK(keys.size() <= 4 * expected.size());
}

struct AtDesk : Upstream {
  void ask(proto::Bytes key) {
    const Subject subject{"a", key, no_properties};
    std::string identity;
    subject.write_identity(identity);
    std::string& answer = answers[std::string(key)];
    if (desk.allowed(identity)) return void(answer += "known;");
    desk.ask(
        identity, Question(subject),
        [&answer](const auto& refusal) { answer += refusal ? refusal->close.text : "yes;"; }, asker);
  }

  void pass(Millis duration) {
    for (const Millis end = now + duration; now < end; now += 10) {
      desk.tick(now);
      for (const auto& done : std::exchange(dials, {})) {
        const auto pipe = std::make_shared<Pipe>();
        connections.emplace_back(broker, pipe);
        pipe->status.reading = true;
        done({std::make_unique<PipeWire>(pipe), {.user = std::string(kOwnUser)}});
      }
      for (BrokerConnection& connection : connections) {
        if (answering) connection.read(std::string::npos);
        if (answering) connection.finish_work();
        connection.pipe().to_tarry += proto::kHeartbeatFrame;
        connection.pipe().serve_tarry(std::string::npos);
      }
    }
  }

  Millis now = 1'000'000;
  bool answering = true;
  std::map<std::string, std::string> answers;
  std::list<BrokerConnection> connections;
  std::vector<std::function<void(net::Dialed)>> dials;
  upstream::Account account{[this](Millis, const auto& done) {
    dials.push_back(done);
    return std::make_shared<int>();
  }};
  Exchanges exchanges;
  VhostDesk desk{account, "/", exchanges, now};
  std::shared_ptr<Desk::Asker> asker = std::make_shared<Desk::Asker>([] {});
};

TEST_CASE_FIXTURE(AtDesk, "desk: many clients' like questions are one probe, and its yes lasts three seconds") {
  ask("key");
  ask("key");
  pass(2900);
  ask("key");
  CHECK(answers["key"] == "yes;yes;known;");
  CHECK(keys.size() == 1);
  pass(300);
  ask("key");
  pass(100);
  CHECK(keys.size() == 2);
  CHECK(connections.size() == 1);
}

TEST_CASE_FIXTURE(AtDesk, "desk: a question that breaks the connection is given up, and the others are answered") {
  for (int i = 0; i < 100; ++i) ask(i == 40 ? kFatalToTarry : std::to_string(i));
  pass(5000);
  CHECK(answers.extract(std::string(kFatalToTarry)).mapped().starts_with("PRECONDITION_FAILED - tarry"));
  for (const auto& [key, answer] : answers) CHECK(answer == "yes;");
  CHECK(connections.size() < 20);
  CHECK(desk.open_questions() == 0);
}

TEST_CASE_FIXTURE(AtDesk, "desk: a client's question does not wait behind all those of a busy one") {
  for (int i = 0; i < 100; ++i) ask(std::to_string(i));
  const auto busy = std::exchange(asker, std::make_shared<Desk::Asker>([] {}));
  ask("quiet");
  pass(100);
  REQUIRE(keys.size() == 101);
  CHECK(keys[1] == "quiet");
}

TEST_CASE_FIXTURE(AtDesk, "desk: waiting in a line that moves does not count against the deadline") {
  for (std::size_t i = 0; i <= 2 * Prober::kMostInFlight; ++i) ask(std::to_string(i));
  pass(10);
  for (int turns = 0; desk.open_questions() > 0 && turns < 20; ++turns) {
    answering = false;
    pass(VhostDesk::kDeadlineMs * 3 / 5);
    answering = true;
    for (const std::size_t open = desk.open_questions(); open > 0 && desk.open_questions() == open;) pass(10);
  }
  CHECK(std::ranges::all_of(answers, [](const auto& answer) { return answer.second == "yes;"; }));
}

TEST_CASE_FIXTURE(AtDesk, "desk: a question goes with its client") {
  ask("key");
  asker.reset();
  pass(100);
  CHECK((keys.empty() && answers["key"].empty() && desk.open_questions() == 0));
}

TEST_CASE_FIXTURE(AtDesk, "desk: a question has a deadline, which does not run during an alarm") {
  ask("first");
  pass(100);
  SUBCASE("silence") {
    answering = false;
    ask("key");
    pass(VhostDesk::kDeadlineMs + 100);
    CHECK(answers["key"].find("no answer") != std::string::npos);
  }
  SUBCASE("an alarm") {
    broker.alarm = true;
    ask("key");
    pass(3 * VhostDesk::kDeadlineMs);
    broker.alarm = false;
    pass(100);
    CHECK(answers["key"] == "yes;");
  }
  CHECK(desk.open_questions() == 0);
}

TEST_CASE("memory: large identities do not make it grow") {
  Memory<bool> memory;
  const auto identity = [](int number) { return std::to_string(number) + std::string(100'000, 'c'); };
  for (int i = 0; i < 100; ++i) memory.put(identity(i), true, 0);
  int remembered = 0;
  for (int i = 0; i < 100; ++i) remembered += memory.find(identity(i)) != nullptr;
  CHECK((remembered > 0 && remembered <= 11));
}

TEST_CASE("exchanges: keys matter until a declare has shown that they do not") {
  Exchanges exchanges;
  CHECK((exchanges.find("/", "e").keys_matter && exchanges.find("/", "amq.topic").keys_matter &&
         !exchanges.find("/", "").keys_matter));
  exchanges.has_type("/", "e", "direct");
  CHECK((!exchanges.find("/", "e").keys_matter && exchanges.find("other", "e").keys_matter));
  SUBCASE("it is declared as a topic exchange") { exchanges.has_type("/", "e", "topic"); }
  SUBCASE("it is the plugin's, which may become one") { exchanges.has_type("/", "e", "x-delayed-message"); }
  SUBCASE("it is deleted, by a name that the broker trims") { exchanges.deleted("/", proto::as_declared("e\n")); }
  SUBCASE("a key is refused") {
    exchanges.note_refusal("/", "e", {proto::Reply::kAccessRefused, "access to topic 'k'"});
  }
  CHECK(exchanges.find("/", "e").keys_matter);
}

TEST_CASE("exchanges: a refused declare shows the type, unless its text is cut") {
  const auto after = [](const std::string& detail) {
    Exchanges exchanges;
    exchanges.note_refusal(
        "/", "e", proto::Close::because(proto::Reply::kPreconditionFailed, detail, proto::Method::kExchangeDeclare));
    const Exchanges::Known known = exchanges.find("/", "e");
    return std::string(known.ask_type ? "unknown" : known.keys_matter ? "keys" : "no keys");
  };
  const std::string other_type =
      "inequivalent arg 'type' for exchange 'e' in vhost '/': received 'topic' but current is ";
  CHECK(after(other_type + "'x-lvc'") == "no keys");
  CHECK(after(other_type + "'x-l...") == "unknown");
  CHECK(after("inequivalent arg 'durable' for exchange 'e' in vhost '/': received 'false' but current is 'true'") ==
        "keys");
  CHECK(after("invalid type 'bool' for arg 'alternate-exchange' in exchange 'e' in vhost '/'") == "unknown");
}

TEST_CASE("account: logins go one at a time until one works, and ever more seldom while they are refused") {
  upstream::Account account({});
  std::vector<Millis> attempts;
  for (Millis now = 0; now < 1'000'000; now += 100)
    for (int link = 0; link < 40; ++link) {
      if (!account.take_turn(now)) continue;
      attempts.push_back(now / 1000);
      CHECK_FALSE(account.take_turn(now));
      account.login_refused({proto::Reply::kAccessRefused}, now);
    }
  CHECK(attempts == std::vector<Millis>{0, 2, 6, 14, 30, 62, 126, 254, 510, 810});
  account.configure(3);
  CHECK(account.take_turn(1'000'000));
  account.login_worked(1'000'000);
  CHECK((account.take_turn(1'000'000) && account.take_turn(1'000'000) && !account.refusal()));
}

}  // namespace
}  // namespace tarry::rights
