// Whatever trouble a seed gives to other exchanges and clients, a healthy exchange is less than a second late.
// Here every part gets its turn in each 5 ms, so lateness is tarry's doing alone.
#include "proto/table.hpp"
#include "tests/unit/simulation/lone_session.hpp"
#include "tests/unit/simulation/world.hpp"

namespace tarry::simulation {
namespace {

constexpr Millis kStepMs = 5, kTickMs = 200, kHealthyDelayMs = 50;

struct Trouble {
  std::size_t exchanges;                        // that are stuck
  std::pair<std::size_t, std::size_t> backlog;  // of each: how many messages, and how large
  bool flows_first = false, leaderless = false, poisoned = false, questions = false;
  proto::Channel channel_max = 2047;
  std::ptrdiff_t channel_limit = PTRDIFF_MAX;
  std::size_t healthy_size = 0;
  std::size_t healthy_burst = 0;  // for a second healthy exchange, ten times a second
  std::size_t most_repeats = 0;
};

class Trial : Witness {
 public:
  Trial(std::uint64_t seed, const Trouble& trouble) : dice_(seed), trouble_(trouble) {
    world_.narrow_pipes = false;
    world_.broker.tune.channel_max = 2047;
    world_.broker.own_channel_max = trouble.channel_max;
    world_.broker.own_channel_limit = trouble.channel_limit;
    world_.broker.leaderless = trouble.leaderless;
  }

  void run() {
    const auto healthy = connect();
    pass(300);
    stick_exchanges();
    const bool poisoned = trouble_.poisoned;
    for (std::size_t number = 0; number < 20; ++number) {
      if (trouble_.questions && dice_.one_in(8)) ask_fatal_question();
      if (poisoned && dice_.one_in(3)) hold("b", std::string(kPoison), 1, world_.now());
      const std::string body = "healthy " + std::to_string(number) + std::string(trouble_.healthy_size, ' ');
      due_[body] = world_.now() + kHealthyDelayMs;
      publish(*healthy, "a", "key" + std::to_string(number), body);
      for (std::size_t n = 0; n < trouble_.healthy_burst; ++n) hold_healthy(body + "." + std::to_string(n));
      pass(100);
    }
    pass(1000);
    expect(due_.empty(), "a healthy exchange is a second late", due_.size());
    expect(tarry_.core().health().open_rights_checks == 0, "a question is asked for ever");
    pass(2000);
    expect(poisoned || tarry_.core().health().stuck.size() == world_.broker.stuck.size(),
           "a stuck exchange does not show");
    // Poison makes suspects of what is stuck, and those are in memory for a moment each time they are sent again.
    for (int waits = 0; tarry_.core().health().release_bytes >= 1 << 20; ++waits) {
      expect(poisoned && waits < 20, "stuck exchanges keep messages in memory");
      pass(100);
    }

    world_.broker.stuck.clear();
    for (int waits = 0; flood_.size() < flooded_; ++waits) {
      expect(waits < 900, "a backlog does not drain once its queue confirms again");
      pass(100);
    }
    expect(repeats_ <= trouble_.most_repeats, "a stuck queue got too many messages twice", repeats_);
  }

 private:
  void stick_exchanges() {
    std::vector<std::string> exchanges(trouble_.exchanges);
    const auto [count, size] = trouble_.backlog;
    for (std::size_t i = 0; i < exchanges.size(); ++i) {
      world_.broker.exchanges.insert(exchanges[i] = "stuck" + std::to_string(i));
      for (std::size_t n = 0; n < count; ++n) hold(exchanges[i], std::to_string(flooded_++), size, world_.now());
    }
    // A long backlog may flow first, so that it has a wide window and a connection of its own when it sticks.
    if (trouble_.flows_first)
      while (flood_.size() < exchanges.size() * count / 4) pass(kStepMs);
    world_.broker.stuck.insert(exchanges.begin(), exchanges.end());
    for (const std::string& exchange : exchanges) hold(exchange, std::to_string(flooded_++), 1, world_.now());
  }

  void hold_healthy(const std::string& body) { hold("c", body, 1, due_[body] = world_.now()); }

  void hold(const std::string& exchange, std::string body, std::size_t size, Millis due) {
    body.resize(std::max(body.size(), size), '.');
    store::Change change = store::testing::put(std::move(body), due, "", {"/", exchange, ""});
    change.message.properties.assign(2, '\0');
    tarry_.worker().apply({std::move(change)}, [](bool) {});
  }

  // The broker ends the connection that asks it: the client's, or only that of tarry's account.
  void ask_fatal_question() {
    dice_.one_in(2) ? publish(*connect(), kFatalExchange, "any", "never")
                    : publish(*connect(), "a", kFatalToTarry, "never");
  }

  std::shared_ptr<Pipe> connect() {
    const auto pipe = clients_.emplace_back(world_.new_pipe());
    pipe->to_tarry = std::string(proto::kProtocolHeader) + LoneSession::login();
    proto::write_channel_open(pipe->to_tarry, 1);
    tarry_.accept(pipe);
    return pipe;
  }

  static void publish(Pipe& client, proto::Bytes exchange, proto::Bytes routing_key, proto::Bytes body) {
    std::string table;
    proto::Writer writer(table);
    proto::write_integer_field(writer, "x-delay", kHealthyDelayMs);
    proto::Properties properties;
    properties.set(proto::Property::kHeaders, table);
    proto::Publish{exchange, routing_key}.write(client.to_tarry, 1);
    proto::write_content(client.to_tarry, 1, properties, body, proto::kMinFrameMax);
  }

  void pass(Millis duration) {
    for (const Millis end = world_.now() + duration; world_.now() < end;) {
      world_.pass_time(kStepMs * 1000);
      if (world_.now() % kTickMs == 0) tarry_.core().tick(world_.now());
      for (const auto& client : clients_) client->serve_tarry(std::string::npos);
      tarry_.worker().step();
      while (tarry_.run_posted()) {
      }
      for (BrokerConnection& connection : world_.connections) {
        connection.pipe().serve_tarry(std::string::npos);
        connection.read(std::string::npos);
        connection.finish_work();
      }
    }
  }

  void routed(bool, const Command& command, bool queued, bool) override {
    expect(queued && command.body != "never", "unexpected: routed");
    if (!command.body.starts_with("healthy")) {
      repeats_ += !flood_.insert(std::stoul(command.body)).second;
    } else if (const auto due = due_.extract(command.body)) {
      expect(world_.now() - due.mapped() < 1000, "a healthy exchange is a second late", world_.now() - due.mapped());
    }
  }

  Dice dice_;
  Trouble trouble_;
  std::int64_t now_us_ = kStartUs;
  std::map<std::string, Millis> due_;  // of healthy messages that have not come
  std::set<std::size_t> flood_;        // those that have
  std::size_t flooded_ = 0, repeats_ = 0;
  World world_{dice_, *this, now_us_};
  std::vector<std::shared_ptr<Pipe>> clients_;
  Tarry tarry_{world_, world_.open_store(), {}, 8 << 20};
};

TEST_CASE("simulation: stuck queues, poison and fatal questions leave a healthy exchange on time") {
  for_each_seed(32, [](std::uint64_t seed) {
    constexpr std::array<std::size_t, 4> kCounts{1, 3, 9, 17};
    constexpr std::array<std::pair<std::size_t, std::size_t>, 4> kShapes{{{1, 1}, {550, 1}, {40, 5000}, {2, 300'000}}};
    Dice dice(seed);
    Trouble trouble{.exchanges = kCounts[seed % 4], .backlog = kShapes[seed / 4 % 4], .questions = true};
    if (trouble.exchanges == 1) trouble.backlog = {4000, 1};
    trouble.flows_first = trouble.backlog.first > 400 && seed / 16 % 2;
    trouble.channel_max = dice.one_in(2) ? 6 : 2047;
    trouble.poisoned = dice.one_in(3);
    trouble.most_repeats = trouble.poisoned ? SIZE_MAX : 0;
    Trial(seed, trouble).run();
  });
}

TEST_CASE("simulation: large messages for stuck exchanges leave a healthy one of middle size on time") {
  for_each_seed(1, [](std::uint64_t seed) {
    Trial(seed, {.exchanges = 200, .backlog = {1, 200'000}, .healthy_size = 5000}).run();
  });
}

TEST_CASE("simulation: more stuck exchanges than channels leave a healthy exchange on time") {
  const std::vector<Trouble> troubles{
      // They share channels, and nothing is repeated.
      {.exchanges = 20, .backlog = {150, 1}, .channel_max = 2, .healthy_burst = 20},
      {.exchanges = 100, .backlog = {3, 1}, .channel_max = 2},
      {.exchanges = 14, .backlog = {2, 300'000}, .channel_max = 2},
      {.exchanges = 12, .backlog = {400, 1}, .flows_first = true, .channel_max = 2},
      {.exchanges = 80, .backlog = {150, 1}, .channel_max = 2, .healthy_burst = 20},
      // What is unconfirmed when the limit is learnt is repeated once.
      {.exchanges = 10, .backlog = {5, 1}, .channel_limit = 1, .healthy_burst = 5, .most_repeats = 10},
      // Healthy messages also use up the credit that is left, and a channel is closed.
      {.exchanges = 60, .backlog = {5, 1}, .channel_limit = 6, .healthy_burst = 40, .most_repeats = 120},
      {.exchanges = 20, .backlog = {5, 1}, .channel_limit = 1, .healthy_burst = 10, .most_repeats = 45},
      // Only closing a connection frees a channel.
      {.exchanges = 9, .backlog = {5, 1}, .leaderless = true, .channel_max = 2, .most_repeats = 10},
  };
  for_each_seed(troubles.size(), [&](std::uint64_t seed) { Trial(seed, troubles[seed % troubles.size()]).run(); });
}

}  // namespace
}  // namespace tarry::simulation
