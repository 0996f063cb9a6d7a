// What both stores let an operator see and change.
#include "tests/unit/store/rig.hpp"

namespace tarry::store::testing {
namespace {

using enum Outcome;
const Lane kMail{"/", "mail", ""}, kElsewhere{"other", "orders", ""};

TEST_CASE("store: a scan goes in due order across lanes, and every filter narrows it") {
  const auto rig = each_store();
  const Millis now = rig->now();
  rig->apply({put("d", now + 4, "k", kElsewhere), put("b", now + 2, "", kMail), put("a", now), put("c", now + 3, "k")});
  settle(rig->store(), rig->claim(), {.kind = Settlement::Kind::kPark, .failures = {1, now, 0, "nacked"}});
  const auto all = list(rig->store(), {.limit = 1});
  REQUIRE(bodies(all) == Strings{"a", "b", "c", "d"});

  CHECK(rig->listed({.vhost = "/"}) == Strings{"a", "b", "c"});
  CHECK(rig->listed({.exchange = "orders"}) == Strings{"a", "c", "d"});
  CHECK(rig->listed({.key = "k"}) == Strings{"c", "d"});
  CHECK(rig->listed({.vhost = "other", .key = "k"}) == Strings{"d"});
  CHECK(rig->listed({.key = std::string(300, 'k')}).empty());
  CHECK(rig->listed({.parked = true}) == Strings{"a"});
  CHECK(rig->listed({.parked = false, .due_before = now + 4}) == Strings{"b", "c"});
  CHECK(rig->listed({.from = all[2].position()}) == Strings{"c", "d"});
  for (const Message& message : all) CHECK(rig->listed({.id = message.id}) == Strings{message.body});
  CHECK(rig->listed({.id = all[1].id, .exchange = "orders"}).empty());
  CHECK(rig->listed({.id = all[1].id, .key = "k"}).empty());
  CHECK(rig->listed({.id = Id{1, 2, 3}}).empty());
}

TEST_CASE("store: a page leaves bodies out, or ends when they fill it") {
  const auto rig = each_store();
  rig->apply(std::vector(5, put(std::string(600'000, 'x'), rig->now())));
  const Page bare = rig->store().scan({});
  CHECK(bodies(bare.messages) == Strings(5, ""));
  CHECK(bare.messages.at(0).body_size == 600'000);
  const Page full = rig->store().scan({.bodies = true});
  CHECK(full.messages.size() == 2);
  CHECK(full.next);
  CHECK(rig->listed().size() == 5);
}

TEST_CASE("store: an edit counts only what it changes, and never what is in flight") {
  const auto rig = each_store();
  const Millis now = rig->now();
  rig->apply({put("parked", now), put("flying", now), put("gone", now + kHour, "k"), put("waiting", now + kHour)});
  const auto scanned = list(rig->store());
  settle(rig->store(), {rig->claim().at(0)}, {.kind = Settlement::Kind::kPark, .failures = {3, now, 9, "nacked"}});
  rig->apply({cancel("k")});

  const Edit postpone{Edit::Kind::kReschedule, now + 2 * kHour};
  CHECK(rig->store().edit(scanned, postpone) == 2);
  CHECK(rig->store().edit(list(rig->store()), postpone) == 0);
  CHECK(rig->claim().empty());
  const Message unparked = list(rig->store(), {.id = scanned[0].id}).at(0);
  CHECK(unparked.due == postpone.due);
  CHECK(unparked.failures == Failures{});
  CHECK_FALSE(unparked.parked);

  CHECK(rig->store().edit({&unparked, 1}, {Edit::Kind::kRelease, now}) == 1);
  CHECK(bodies(rig->claim()) == Strings{"parked"});
  CHECK(rig->store().edit(scanned, {Edit::Kind::kCancel}) == 1);
  CHECK(rig->listed() == Strings{"parked", "flying"});
}

TEST_CASE("store: a pause lasts, covers lanes yet to come, and is lifted by a scope that covers it") {
  const auto rig = each_store();
  const Scope orders{"/", "orders"}, any_mail{std::nullopt, "mail"}, default_exchange{"/", ""};
  for (const Scope& scope : {orders, orders, any_mail, default_exchange}) rig->store().pause(scope);
  rig->apply({put("order", rig->now()), put("mail", rig->now(), "", kMail), put("free", rig->now(), "", kElsewhere)});
  rig->reopen();
  CHECK(bodies(rig->claim()) == Strings{"free"});
  const Summary summary = rig->store().summary();
  CHECK(summary.pauses == std::set{orders, any_mail, default_exchange});
  for (const LaneSummary& lane : summary.lanes) CHECK(lane.paused == (lane.lane != kElsewhere));

  rig->store().resume({"/"});
  CHECK(bodies(rig->claim()) == Strings{"order"});
  rig->store().resume({});
  CHECK(bodies(rig->claim()) == Strings{"mail"});
}

TEST_CASE("store: counts follow the messages") {
  const auto rig = each_store();
  const Millis now = rig->now();
  rig->apply({put("parked", now - 2), put("flying!", now - 1), put("ab", now + 5), put("c", now + kMinute, "", kMail),
              put("", now + kHour, "k", kElsewhere)});
  settle(rig->store(), {rig->claim().at(0)}, {.kind = Settlement::Kind::kPark, .failures = {1, now, 0, "nacked"}});
  rig->apply({cancel("k", kElsewhere)});
  rig->advance(4);

  const Summary summary = rig->store().summary();
  REQUIRE(summary.lanes.size() == 2);
  const LaneSummary& orders = summary.lanes[summary.lanes[0].lane == kOrders ? 0 : 1];
  CHECK(orders.pending == Tally{2, 9});
  CHECK(orders.parked == Tally{1, 6});
  CHECK(orders.first_due == now - 1);
  CHECK(summary.store_bytes > 0);
  CHECK(rig->store().count_overdue() == std::map<Lane, std::int64_t>{{kOrders, 1}});
  using Minutes = std::map<Millis, std::int64_t>;
  CHECK(rig->store().count_by_minute(0, kLatestDue) == Minutes{{now - kMinute, 1}, {now, 1}, {now + kMinute, 1}});
  CHECK(rig->store().count_by_minute(now, now + kMinute) == Minutes{{now, 1}});
}

TEST_CASE("store: a message that is restored under another exchange is a copy, and both are released") {
  const auto rig = each_store();
  Change original{Change::Kind::kRestore, put("original", rig->now()).message};
  Change copy{Change::Kind::kRestore, put("copy", rig->now(), "", {"/", "renamed", ""}).message};
  original.message.id = copy.message.id = {1, 7, rig->now() - 1};
  CHECK(rig->apply({original}) == Outcomes{kStored});
  CHECK(rig->apply({copy, original}) == Outcomes{kStored, kAlreadyStored});
  for (int turn = 0; turn < 2; ++turn) {
    rig->store().summary();
    const std::vector<Message> claimed = rig->claim();
    CHECK(claimed.size() == 1);
    settle(rig->store(), claimed);
  }
  CHECK(rig->listed().empty());
}

TEST_CASE("store: a restore keeps id and state, and a second one changes nothing") {
  const auto rig = each_store();
  const auto restore = [&](const std::string& body, std::int64_t stamp, const std::string& key) {
    Change change{Change::Kind::kRestore, put(body, rig->now(), key).message};
    change.message.id = {stamp, 7, rig->now()};
    return change;
  };
  Change parked = restore("parked", 1, "k"), moved = restore("moved", 2, "");
  parked.message.parked = true;
  parked.message.failures = {4, 5, 6, "returned"};
  moved.message.due += kHour;
  const std::vector<Change> all{parked, moved, restore("plain", 3, ""), restore("second k", 4, "k"), moved};
  CHECK(rig->apply(all) == Outcomes{kStored, kStored, kStored, kDropped, kAlreadyStored});
  CHECK(rig->apply(all) == Outcomes{kAlreadyStored, kAlreadyStored, kAlreadyStored, kDropped, kAlreadyStored});

  CHECK(rig->listed() == Strings{"parked", "plain", "moved"});
  CHECK(list(rig->store(), {.id = parked.message.id}).at(0).failures == parked.message.failures);
  CHECK(rig->listed({.id = moved.message.id}) == Strings{"moved"});
  CHECK(bodies(rig->claim()) == Strings{"plain"});
}

TEST_CASE("store: a backup, where there is one, opens as a store") {
  const auto rig = each_store();
  rig->apply({put("kept", rig->now())});
  const TemporaryDirectory directory;
  const auto backup = rig->store().start_backup(directory.path / "tarry.db");
  if (!backup) {
    CHECK(std::filesystem::is_empty(directory.path));
    return;
  }
  while (!backup->step()) rig->apply({});
  CHECK(bodies(list(*open_sqlite({directory.path}))) == Strings{"kept"});
}

}  // namespace
}  // namespace tarry::store::testing
