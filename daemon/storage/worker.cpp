#include "daemon/storage/worker.hpp"

#include <pthread.h>

#include <algorithm>
#include <utility>

namespace tarry::storage {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Releases wait for the commit that is running, so one takes no more requests than this.
constexpr std::size_t kCommitBytes = 1 << 20;
// Also the longest sleep, so a step of the wall clock is noticed soon.
constexpr auto kPeriod = 200ms;
// An operator's next request tends to follow at once.
constexpr auto kAfterJob = 30ms;
constexpr auto kSettleWithin = 3ms, kSettleBacklogWithin = 20ms;
constexpr std::size_t kPlentyInFlight = 512;
constexpr auto kRetryAfter = 500ms, kSummaryEvery = 1000ms, kIdleAfter = 2000ms;

}  // namespace

Worker::Worker(std::unique_ptr<store::Store> store, std::filesystem::path disk, bool pause_first, Listener listener)
    : store_(std::move(store)), disk_(std::move(disk)), listener_(std::move(listener)), pause_first_(pause_first) {
  thread_ = std::thread([this] {
    pthread_setname_np(pthread_self(), "tarry-store");
    try {
      work();
    } catch (...) {
      listener_.post([this, error = std::current_exception()] { listener_.failed(error); });
    }
  });
}

void Worker::hand_over(const auto& change) {
  {
    const std::lock_guard lock(mutex_);
    change();
  }
  wake_.notify_one();
}

Worker::~Worker() {
  hand_over([&] { stopping_ = true; });
  thread_.join();
}

void Worker::apply(std::vector<store::Change> changes, std::function<void(bool)> done) {
  std::size_t bytes = 0;
  for (const store::Change& change : changes) bytes += change.message.footprint();
  queued_bytes_ += bytes;
  hand_over([&] { requests_.push_back({std::move(changes), bytes, std::move(done)}); });
}

void Worker::settle(std::vector<store::Settlement> settlements) {
  hand_over([&] { std::ranges::move(settlements, std::back_inserter(new_settlements_)); });
}

void Worker::set_demand(store::Demand demand) {
  hand_over([&] { new_demand_ = std::move(demand); });
}

void Worker::run(std::function<void(store::Store&)> job, std::function<void(std::exception_ptr)> done) {
  hand_over([&] { jobs_.push_back({std::move(job), std::move(done)}); });
}

void Worker::guarded(const auto& call) {
  try {
    call();
  } catch (const store::Unavailable& error) {
    if (trouble_ != error.what()) report_at_ = {};
    if (!trouble_) retry_at_ = Clock::now() + kRetryAfter;
    trouble_ = error.what();
  }
}

void Worker::work() {
  published_at_ = Clock::now();
  for (;;) {
    Round round = next_round();
    const bool had_requests = !round.requests.empty();
    if (trouble_ && (round.last || Clock::now() >= retry_at_)) recover();
    if (had_requests || Clock::now() >= settle_at(round.job || round.last)) commit(std::move(round.requests));
    if (round.job) {
      claim();
      run_job(std::move(*round.job));
    }
    if (round.last) return;
    claim();
    tidy(had_requests, round.job.has_value());
    report();
  }
}

Worker::Round Worker::next_round() {
  std::unique_lock lock(mutex_);
  const Time deadline = std::min({claim_at_, tidy_at_, report_at_, settle_at(false)});
  const auto other_work = [&] { return !new_settlements_.empty() || new_demand_ || !jobs_.empty() || stopping_; };
  const auto may_commit = [&] { return stopping_ || Clock::now() >= pacer_.next_commit(); };
  if (!may_commit()) wake_.wait_until(lock, std::min(deadline, pacer_.next_commit()), other_work);
  wake_.wait_until(lock, deadline, [&] { return !requests_.empty() || other_work(); });
  Round round;
  for (std::size_t bytes = 0; !requests_.empty() && bytes < kCommitBytes && may_commit(); requests_.pop_front())
    bytes += round.requests.emplace_back(std::move(requests_.front())).bytes;
  std::ranges::move(new_settlements_, std::back_inserter(settlements_));
  new_settlements_.clear();
  if (new_demand_) demand_ = *std::exchange(new_demand_, std::nullopt);
  if (!jobs_.empty()) {
    round.job = std::move(jobs_.front());
    jobs_.pop_front();
  }
  round.last = stopping_ && requests_.empty() && jobs_.empty();
  return round;
}

bool Worker::has_settlement(store::Settlement::Kind kind) const {
  return std::ranges::count(settlements_, kind, &store::Settlement::kind) > 0;
}

// While publishers are at work, settlements ride with their next commit and need no sync of their own. While a
// backlog drains, few large commits leave more of the machine to the broker.
Worker::Time Worker::settle_at(bool urgent) const {
  if (trouble_ || settlements_.empty()) return Time::max();
  if (urgent || has_settlement(store::Settlement::Kind::kGiveBack)) return {};
  const bool broker_has_plenty = in_flight_ >= settlements_.size() + kPlentyInFlight;
  return std::max(published_at_ + kSettleWithin, broker_has_plenty ? settled_at_ + kSettleBacklogWithin : Time());
}

std::vector<store::Outcome> Worker::apply_with_settlements(std::span<store::Change> changes) {
  std::vector<store::Outcome> outcomes = store_->apply(settlements_, changes);
  if (has_settlement(store::Settlement::Kind::kPark)) summary_at_ = {};
  in_flight_ -= std::min(in_flight_, settlements_.size());
  settlements_.clear();
  settled_at_ = Clock::now();
  return outcomes;
}

// Until the store works again it is tried only now and then. Settlements go first, since they may free the disk.
void Worker::recover() {
  guarded([&] {
    if (pause_first_) store_->pause({});
    pause_first_ = false;
    if (!settlements_.empty()) apply_with_settlements({});
    store_->apply({}, {});
    trouble_.reset();
    report_at_ = summary_at_ = {};
  });
  retry_at_ = Clock::now() + kRetryAfter;
}

void Worker::commit(std::vector<Request> requests) {
  const Time start = Clock::now();
  if (!requests.empty()) published_at_ = start;
  Applied applied;
  for (Request& request : requests) {
    if (applied.changes.empty())
      applied.changes.swap(request.changes);
    else
      std::ranges::move(request.changes, std::back_inserter(applied.changes));
  }
  if (!requests.empty()) pacer_.note_commit(start, applied.changes.size());
  if (!trouble_) guarded([&] { applied.outcomes = apply_with_settlements(applied.changes); });
  const bool ok = !trouble_;
  if (requests.empty()) return;
  applied.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  listener_.post([this, ok, applied = std::move(applied), requests = std::move(requests)] {
    for (const Request& request : requests) queued_bytes_ -= request.bytes;
    listener_.applied(applied);
    for (const Request& request : requests) request.done(ok);
  });
}

void Worker::claim() {
  claim_at_ = Clock::now() + kPeriod;
  // Nothing may overtake a message that is being given back.
  if (pause_first_ || has_settlement(store::Settlement::Kind::kGiveBack)) return;
  guarded([&] {
    store::Claim claim = store_->claim(demand_);
    const std::int64_t wait_us = std::min(claim.wake_at, store::kLatestDue) * 1000 - store_->now_us();
    claim_at_ = Clock::now() + std::min<std::chrono::microseconds>(std::chrono::microseconds(wait_us), kPeriod);
    if (claim.messages.empty()) return;
    in_flight_ += claim.messages.size();
    listener_.post([this, messages = std::move(claim.messages)]() mutable { listener_.claimed(std::move(messages)); });
  });
}

void Worker::run_job(Job job) {
  std::exception_ptr error;
  try {
    job.work(*store_);
  } catch (const store::Unusable&) {
    throw;
  } catch (...) {
    error = std::current_exception();
  }
  job.work = nullptr;
  listener_.post([done = std::move(job.done), error = std::move(error)] { done(error); });
}

// It gives way to publishers and operators, but not for longer than a period.
void Worker::tidy(bool had_requests, bool had_job) {
  const Time now = Clock::now();
  if (had_job) tidy_at_ = std::max(tidy_at_, std::min(now + kAfterJob, tidied_at_ + kPeriod));
  if (now < (had_requests ? tidied_at_ + kPeriod : tidy_at_)) return;
  bool more = false;
  guarded([&] { more = store_->tidy(now - published_at_ > kIdleAfter); });
  tidied_at_ = Clock::now();
  tidy_at_ = more ? tidied_at_ : tidied_at_ + kPeriod;
}

void Worker::report() {
  const Time now = Clock::now();
  if (now < report_at_) return;
  Report report;
  if (now >= summary_at_) {
    guarded([&] { report.summary = store_->summary(); });
    summary_at_ = now + kSummaryEvery;
  }
  report.trouble = trouble_;
  std::error_code unknown;  // then it reads as no limit, and a full disk shows as a failed commit
  report.free_disk_bytes =
      static_cast<std::int64_t>(std::min<std::uintmax_t>(std::filesystem::space(disk_, unknown).available, INT64_MAX));
  report_at_ = now + kPeriod;
  listener_.post([this, report = std::move(report)] { listener_.reported(report); });
}

}  // namespace tarry::storage
