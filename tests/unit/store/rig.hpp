// An empty store of either kind, on a clock that stands still until it is told to move.
#pragma once

#include <doctest/doctest.h>

#include "store/open.hpp"

namespace tarry::store::testing {

inline constexpr Millis kMinute = 60'000, kHour = 60 * kMinute;
inline const Lane kOrders{"/", "orders", ""};
inline const Demand kEverything{{"/", "other"}};

using Strings = std::vector<std::string>;
using Outcomes = std::vector<Outcome>;

Change put(std::string body, Millis due, std::string key = "", const Lane& lane = kOrders);
Change keep(std::string body, Millis due, std::string key, const Lane& lane = kOrders);
Change cancel(std::string key, const Lane& lane = kOrders);
Strings bodies(const std::vector<Message>& messages);

Outcomes commit(Store& store, std::vector<Change> changes, const std::vector<Settlement>& settlements = {});
void settle(Store& store, const std::vector<Message>& messages, Settlement how = {});
// Every page, with bodies.
std::vector<Message> list(Store& store, Query query = {});

struct TemporaryDirectory {
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { std::filesystem::remove_all(path); }

  std::filesystem::path path;
};

class Rig {
 public:
  virtual ~Rig() = default;

  Store& store() { return *store_; }
  Millis now() const { return now_; }
  void advance(Millis duration) { set_clock(now_ += duration); }
  void reopen();

  Outcomes apply(std::vector<Change> changes) { return commit(*store_, std::move(changes)); }
  std::vector<Message> claim(const Demand& demand = kEverything) { return store_->claim(demand).messages; }
  Strings listed(const Query& query = {}) { return bodies(list(*store_, query)); }

 protected:
  virtual std::unique_ptr<Store> open() = 0;
  virtual void set_clock(Millis now) = 0;

  Millis now_ = 4'102'444'800'000;  // the start of 2100
  std::unique_ptr<Store> store_;
};

// Runs the rest of the test case once for each kind of store.
std::unique_ptr<Rig> each_store(std::size_t inbox_bytes = SqliteOptions{}.inbox_bytes);

// A schema of its own, for a role with no special rights, on a server that the first such test starts.
class Database {
 public:
  Database();
  std::string url() const;
  std::unique_ptr<Store> open() const { return open_postgres({url()}); }
  // Returns the first value of the answer, if there is one.
  std::string sql(const std::string& statements) const;

 private:
  std::string schema_;
  std::shared_ptr<void> connection_;
};

}  // namespace tarry::store::testing

template <>
struct doctest::StringMaker<tarry::store::testing::Strings> {
  static doctest::String convert(const tarry::store::testing::Strings& strings) {
    std::string text;
    for (const std::string& one : strings) text += "[" + one.substr(0, 60) + "]";
    return text.c_str();
  }
};
