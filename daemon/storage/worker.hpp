// The store's thread. It commits what came while the last commit ran, claims what falls due, and in between runs
// operators' jobs and housekeeping. Every method is for the network thread, and every callback runs there.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "daemon/storage/access.hpp"
#include "daemon/storage/pacer.hpp"
#include "daemon/storage/report.hpp"

namespace tarry::storage {

class Worker : public Access {
 public:
  struct Listener {
    std::function<void(std::function<void()>)> post;  // to the network thread; called from the store's
    std::function<void(std::vector<store::Message>)> claimed;
    std::function<void(const Applied&)> applied;
    std::function<void(const Report&)> reported;     // several times a second, and when trouble starts or ends
    std::function<void(std::exception_ptr)> failed;  // the store is unusable, and the thread has ended
  };

  // The first report comes at once. `pause_first` pauses all release before anything is claimed.
  Worker(std::unique_ptr<store::Store> store, std::filesystem::path disk, bool pause_first, Listener listener);
  // Commits what is queued first.
  ~Worker() override;

  // `done` is told whether all of them are on disk. Callers hear in the order that they called.
  void apply(std::vector<store::Change> changes, std::function<void(bool)> done);
  // While it is, callers should wait for Listener::applied before they apply more.
  bool full() const { return queued_bytes_ >= kQueueBytes; }
  void settle(std::vector<store::Settlement> settlements);
  void set_demand(store::Demand demand);
  void run(std::function<void(store::Store&)> job, std::function<void(std::exception_ptr)> done) override;
  std::int64_t now_us() const { return store_->now_us(); }

 private:
  static constexpr std::size_t kQueueBytes = 8 << 20;
  using Time = std::chrono::steady_clock::time_point;

  struct Request {
    std::vector<store::Change> changes;
    std::size_t bytes;
    std::function<void(bool)> done;
  };
  struct Job {
    std::function<void(store::Store&)> work;
    std::function<void(std::exception_ptr)> done;
  };
  struct Round {
    std::vector<Request> requests;
    std::optional<Job> job;
    bool last = false;
  };

  void hand_over(const auto& change);
  void work();
  Round next_round();
  std::vector<store::Outcome> apply_with_settlements(std::span<store::Change> changes);
  bool has_settlement(store::Settlement::Kind kind) const;
  Time settle_at(bool urgent) const;
  void recover();
  void commit(std::vector<Request> requests);
  void claim();
  void run_job(Job job);
  void tidy(bool had_requests, bool had_job);
  void report();
  void guarded(const auto& call);

  std::unique_ptr<store::Store> store_;
  std::filesystem::path disk_;
  Listener listener_;
  std::size_t queued_bytes_ = 0;  // the network thread's

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Request> requests_;
  std::vector<store::Settlement> new_settlements_;
  std::optional<store::Demand> new_demand_;
  std::deque<Job> jobs_;
  bool stopping_ = false;

  // The store's thread's.
  std::vector<store::Settlement> settlements_;
  std::size_t in_flight_ = 0;
  store::Demand demand_;
  Pacer pacer_;
  bool pause_first_;
  std::optional<std::string> trouble_ = "not tried yet";
  Time claim_at_, tidy_at_, tidied_at_, retry_at_, report_at_, summary_at_, published_at_, settled_at_;

  std::thread thread_;
};

}  // namespace tarry::storage
