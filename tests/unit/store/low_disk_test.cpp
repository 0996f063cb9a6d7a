// What the SQLite store gives back to a disk that is low.
#include <algorithm>

#include "tests/unit/store/rig.hpp"

namespace tarry::store::testing {
namespace {

TEST_CASE("low disk: what a scattered cancel frees leaves the file, while a backlog is in flight") {
  std::size_t body_bytes = 0;
  SUBCASE("tiny messages") { body_bytes = 10; }
  SUBCASE("small messages") { body_bytes = 200; }
  SUBCASE("bodies that are kept apart") { body_bytes = 20'000; }
  const TemporaryDirectory directory;
  const auto store = open_sqlite({directory.path});
  const auto tidy = [&](Tidy state) {
    for (int slices = 0; store->tidy(state); ++slices) REQUIRE(slices < 1000);
    return store->summary().store_bytes;
  };
  commit(*store, std::vector(1000, put("", 1, "", {"/", "busy", ""})));
  REQUIRE(store->claim(kEverything).messages.size() == 1000);
  commit(*store, std::vector(4'000'000 / (body_bytes + 70), put(std::string(body_bytes, 'x'), kLatestDue / 2)));
  const std::int64_t full = tidy({.disk_low = true});

  std::vector<Message> chosen = list(*store, {.exchange = "orders", .limit = 1000});
  const std::size_t stored = chosen.size();
  std::erase_if(chosen, [n = 0](const Message&) mutable { return ++n % 5 >= 2; });
  store->edit(chosen, {Edit::Kind::kCancel});
  CHECK(tidy({}) >= full);
  CHECK(tidy({.disk_low = true}) < full * 7 / 10);
  const std::vector<Message> left = list(*store, {.exchange = "orders", .limit = 1000});
  CHECK(left.size() == stored - chosen.size());
  CHECK(std::ranges::none_of(left, &Message::damaged));
}

TEST_CASE("low disk: no slice of a compaction takes back space that an earlier one gave") {
  const TemporaryDirectory directory;
  const auto store = open_sqlite({directory.path});
  commit(*store, std::vector(20'000, put(std::string(200, 'x'), kLatestDue / 2)));
  while (store->tidy({.disk_low = true})) {
  }
  std::vector<Message> chosen = list(*store, {.limit = 1000});
  std::erase_if(chosen, [n = 0](const Message&) mutable { return ++n % 5 >= 2; });
  store->edit(chosen, {Edit::Kind::kCancel});

  // The gate opens part of the way through, and from then on the disk is not low.
  const std::int64_t low_above = store->summary().store_bytes * 8 / 10;
  bool opened = false;
  while (store->tidy({.disk_low = !opened})) {
    const bool low = store->summary().store_bytes > low_above;
    REQUIRE_FALSE((opened && low));
    opened = !low;
  }
  CHECK(opened);
}

}  // namespace
}  // namespace tarry::store::testing
