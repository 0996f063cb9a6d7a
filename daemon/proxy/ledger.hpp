// Publisher confirms on one channel. The client numbers all its publishes; the broker only those that it sees.
#pragma once

#include <vector>

#include "daemon/lazy_deque.hpp"
#include "proto/methods.hpp"

namespace tarry::proxy {

class Ledger {
 public:
  void note_passed() { passed_.push_back({++broker_count_, ++client_count_}); }
  void note_tarrys_own() { ++broker_count_; }
  void note_held() { held_.push_back(++client_count_); }

  void broker_confirmed(const proto::Confirm& confirm);
  // Held publishes are settled in order.
  void store_confirmed(std::size_t count, bool ok);

  // The confirms to send the client now. Each names a tag that is still outstanding, and no range covers a publish
  // that is not settled.
  std::vector<proto::Confirm> take_confirms();
  bool has_confirms() const { return !settled_.empty(); }
  bool waits_for_broker() const { return !passed_.empty(); }

 private:
  struct Passed {
    std::uint64_t broker_tag, client_tag;
  };
  struct Settled {
    std::uint64_t client_tag;
    bool ok;
  };

  std::uint64_t client_count_ = 0, broker_count_ = 0;
  LazyDeque<Passed> passed_;
  LazyDeque<std::uint64_t> held_;
  std::vector<Settled> settled_;
};

}  // namespace tarry::proxy
