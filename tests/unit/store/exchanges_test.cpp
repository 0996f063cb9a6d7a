// The list of delayed exchanges: in both stores, and as a sidecar's copy.
#include <algorithm>
#include <utility>

#include "daemon/storage/delayed_exchanges.hpp"
#include "tests/unit/store/rig.hpp"

namespace tarry::store::testing {
namespace {

using storage::DelayedExchanges;
using List = std::vector<DelayedExchange>;

List lasting(Rig& rig) {
  List list = rig.store().sync_exchanges({}, 0).changed;
  std::erase_if(list, [&](const DelayedExchange& exchange) { return exchange.until <= rig.now(); });
  std::ranges::sort(list, {}, &DelayedExchange::vhost);
  return list;
}

TEST_CASE("store: delayed exchanges are kept by vhost and name, until they end") {
  const auto rig = each_store();
  CHECK(lasting(*rig).empty());
  List list{{"/", "e\xff", "topic"}, {"other", "e\xff", "", rig->now() + kHour}};
  rig->store().sync_exchanges(list, 0);
  rig->reopen();
  CHECK(lasting(*rig) == list);

  list[0].until = rig->now();
  list[1].type = "direct";
  rig->store().sync_exchanges(list, 0);
  CHECK(lasting(*rig) == List{list[1]});

  rig->advance(2 * kHour);
  const List another{{"/", "new", "fanout"}};
  CHECK(rig->store().sync_exchanges(another, 0).changed == another);
}

TEST_CASE("postgres: a sidecar reads only the exchanges that have changed, and knows whether it has peers") {
  const Database database;
  const auto one = database.open();
  const List first{{"/", "first", "direct"}}, second{{"/", "second", "topic"}};
  const ExchangeNews alone = one->sync_exchanges(first, 0);
  CHECK((alone.shared && !alone.has_peers));

  const auto two = database.open();
  CHECK(two->sync_exchanges({}, 0).changed == first);
  CHECK_FALSE(one->sync_exchanges({}, alone.version).has_peers);  // not asked, since nothing has changed
  CHECK(two->sync_exchanges(second, 0).has_peers);
  const ExchangeNews news = one->sync_exchanges({}, alone.version);
  CHECK((news.changed == second && news.has_peers));
  CHECK(one->sync_exchanges({}, news.version).changed.empty());
}

// A sidecar's copy, whose store answers when it is told to.
struct Copy : storage::Access {
  explicit Copy(Rig& shared_rig) : rig(shared_rig) { tick(); }

  void run(std::function<void(Store&)> job, std::function<void(std::exception_ptr)> done) override {
    jobs.emplace_back(std::move(job), std::move(done));
  }
  void answer() {
    while (!jobs.empty())
      for (const auto& [job, done] : std::exchange(jobs, {})) {
        if (!store_away) job(rig.store());
        done(store_away ? std::make_exception_ptr(std::runtime_error("away")) : nullptr);
      }
  }
  void tick(Millis after = 0) {
    rig.advance(after);
    exchanges.tick(rig.now());
    answer();
  }
  // The first tick after a gap only brings a shared store's copy up to date.
  void wait(Millis duration) {
    tick(duration);
    tick();
  }
  bool knows(std::string_view name) const { return exchanges.type_of("/", name) != nullptr; }

  Rig& rig;
  std::vector<std::pair<std::function<void(Store&)>, std::function<void(std::exception_ptr)>>> jobs;
  bool store_away = false;
  Millis clock_error = 0;
  DelayedExchanges exchanges{*this, [this] { return (rig.now() + clock_error) * 1000; }};
};

TEST_CASE("delayed exchanges: a declare is settled once the store has it, and a repeat writes nothing") {
  const auto rig = each_store();
  Copy copy(*rig);
  copy.store_away = true;
  copy.exchanges.declared("/", "e", "direct", false);
  copy.tick(200);
  CHECK((copy.knows("e") && !copy.exchanges.settled("/", "e")));
  copy.store_away = false;
  copy.tick(200);
  CHECK(copy.exchanges.settled("/", "e"));

  copy.exchanges.declared("/", "e", "direct", false);
  copy.exchanges.declared("/", "e", "", true);
  copy.exchanges.deleted("/", "ordinary");
  CHECK(copy.jobs.empty());
  CHECK(lasting(*rig) == List{{"/", "e", "direct"}});
}

TEST_CASE("delayed exchanges: a delete also holds for a sidecar whose clock is behind") {
  const auto rig = each_store();
  Copy one(*rig);
  one.exchanges.declared("/", "e", "direct", false);
  one.exchanges.deleted("/", "e");
  one.clock_error = -5;
  one.answer();
  CHECK(!one.knows("e"));
  CHECK(!Copy(*rig).knows("e"));
}

TEST_CASE("delayed exchanges: an auto-delete one lapses once nothing uses it") {
  const auto rig = each_store();
  Copy copy(*rig);
  copy.exchanges.declared("/", "durable", "direct", false);
  for (const char* name : {"idle", "published to", "redeclared"}) copy.exchanges.declared("/", name, "direct", true);
  DelayedExchanges::Use connection = copy.exchanges.declared("/", "connected", "direct", true);
  copy.answer();
  for (int step = 0; step < 8; ++step) {
    REQUIRE(copy.exchanges.is_delayed("/", "published to"));
    REQUIRE(copy.knows("redeclared"));
    copy.exchanges.declared("/", "redeclared", "direct", true);
    copy.wait(DelayedExchanges::kTemporaryMs / 4);
  }
  CHECK((!copy.knows("idle") && Copy(*rig).knows("connected")));
  CHECK(lasting(*rig).size() == 4);

  connection.reset();
  copy.wait(DelayedExchanges::kTemporaryMs);
  copy.wait(DelayedExchanges::kTemporaryMs);
  CHECK((copy.knows("durable") && !copy.knows("connected") && !copy.knows("published to")));
  CHECK(lasting(*rig) == List{{"/", "durable", "direct"}});
}

}  // namespace
}  // namespace tarry::store::testing
