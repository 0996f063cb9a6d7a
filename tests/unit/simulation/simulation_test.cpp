// tarry between model clients and a model broker, with every event in an order that a seed decides.
#include "tests/unit/simulation/client.hpp"
#include "tests/unit/simulation/watched_store.hpp"
#include "tests/unit/simulation/world.hpp"

namespace tarry::simulation {
namespace {

using Totals = std::map<std::string, std::size_t>;

config::Settings settings() {
  const auto to = std::make_shared<store::Policy>(store::Policy{{"d", std::nullopt}});
  return {.retry_for_ms = 3'600'000,
          .routes = {{.name = "queue", .from_queue = std::string(kQueue), .delay_ms = 100, .policy = to}}};
}

class Simulation {
 public:
  Simulation(std::uint64_t seed, Totals& totals) : dice_(seed), faults_(seed % 3 != 0), totals_(totals) {
    // Every other seed with faults leaves release too few channels.
    if (seed % 3 == 2) world_.broker.own_channel_limit = 2 + static_cast<std::ptrdiff_t>(seed % 2);
    start();
  }

  void run() {
    Broker& broker = world_.broker;
    broker.fickle = faults_;
    for (std::size_t clients = 0; clients < 6;) {
      if (clients_.size() < 3 && dice_.one_in(50)) {
        ++clients;
        const auto pipe = world_.new_pipe();
        clients_.emplace_back(dice_, books_, pipe, faults_);
        tarry_->accept(pipe);
      }
      if (dice_.one_in(200)) broker.queue.push_back(books_.add_queued());
      step(faults_);
    }
    while (!clients_.empty()) step(faults_);
    broker.fickle = broker.alarm = false;
    broker.stuck.clear();
    while (!books_.all_released()) step(false);

    tarry_->core().stop({});
    while (!tarry_->core().idle() || !store_->summary().lanes.empty()) step(false);
    expect(tarry_->core().buffered_bytes() == 0, "buffers are still charged");
    const std::size_t duplicates = totals_["duplicates"];
    books_.close(totals_);
    expect(faults_ || totals_["duplicates"] == duplicates, "a duplicate without a fault");
    expect(lost_connections_ || broker.given_back == 0, "a queue's message was given back with no crash or cut");
  }

 private:
  void start() {
    books_.crashed();
    auto store = std::make_unique<WatchedStore>(world_.open_store(), books_, world_.disk);
    store_ = store.get();
    tarry_.emplace(world_, std::move(store), settings(), 2000);
  }

  void step(bool faults) {
    expect(++steps_ < 1'000'000, "deadlock");
    if (faults && dice_.one_in(1000)) break_something();
    if (dice_.one_in(60)) pass_time();
    if (dice_.one_in(store_pace_)) tarry_->worker().step();
    if (dice_.one_in(4)) tarry_->run_posted();
    if (!clients_.empty()) {
      if (dice_.one_in(2)) dice_.pick(clients_).step();
      if (dice_.one_in(2)) dice_.pick(clients_).pipe().serve_tarry(dice_.piece());
    }
    if (!world_.connections.empty()) {
      if (dice_.one_in(2)) dice_.pick(world_.connections).read(dice_.piece());
      dice_.pick(world_.connections).work();
      if (dice_.one_in(2)) dice_.pick(world_.connections).pipe().serve_tarry(dice_.piece());
    }
  }

  void pass_time() {
    world_.pass_time(static_cast<std::int64_t>(dice_.below(clients_.empty() ? 200'000 : 30'000)));
    tarry_->core().tick(world_.now());
    clients_.remove_if([](Client& client) { return client.pipe().tarry_gone && client.pipe().peer_gone; });
    if (dice_.one_in(30)) world_.broker.alarm = false;
    if (dice_.one_in(200)) world_.broker.stuck.clear();
  }

  void break_something() {
    const std::size_t choice = dice_.below(8);
    if (choice == 0) crash();
    if (choice == 1 && !clients_.empty()) cut(dice_.pick(clients_).pipe());
    if (choice == 2 && !world_.connections.empty()) cut(dice_.pick(world_.connections));
    if (choice == 3 && !world_.connections.empty()) dice_.pick(world_.connections).force_close();
    if (choice == 4) totals_["alarms"] += world_.broker.alarm = true;
    if (choice == 5) totals_["stuck"] += world_.broker.stuck.emplace(1, "abcd"[dice_.below(4)]).second;
    if (choice >= 6) store_->next_commit_fails = true;
    lost_connections_ |= choice < 4;
  }

  void cut(Pipe& pipe) {
    pipe.to_tarry.resize(dice_.below(pipe.to_tarry.size() + 1));
    pipe.peer_gone = true;
    ++totals_["cuts"];
  }

  void cut(BrokerConnection& connection) {
    connection.read(dice_.piece());
    connection.work();
    cut(connection.pipe());
  }

  void crash() {
    ++totals_["crashes"];
    for (BrokerConnection& connection : world_.connections) cut(connection);
    Disk::Image image = world_.disk.after_power_cut(dice_);
    tarry_.reset();
    world_.disk.load(std::move(image));
    start();
  }

  Dice dice_;
  bool faults_, lost_connections_ = false;
  Totals& totals_;
  std::int64_t now_us_ = kStartUs;
  Books books_{now_us_};
  World world_{dice_, books_, now_us_};
  std::list<Client> clients_;
  std::size_t store_pace_ = 4 + dice_.below(60), steps_ = 0;
  WatchedStore* store_ = nullptr;
  std::optional<Tarry> tarry_;
};

TEST_CASE("simulation: nothing is lost, early, out of order or stuck") {
  constexpr std::uint64_t kSeeds = 45;
  Totals totals;
  const std::uint64_t count = for_each_seed(kSeeds, [&](std::uint64_t seed) { Simulation(seed, totals).run(); });
  if (count < kSeeds) return;
  for (const std::string name : {"released", "duplicates", "superseded", "retried", "broke a connection", "jobs",
                                 "from the queue", "cuts", "crashes", "alarms", "stuck"}) {
    CHECK_MESSAGE(totals[name] > 0, "the simulation never reached: ", name);
    if (count > kSeeds) MESSAGE(name, ": ", totals[name]);
  }
}

}  // namespace
}  // namespace tarry::simulation
