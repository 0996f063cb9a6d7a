// What one run of the load generator does, and the frames that it sends to do it.
#pragma once

#include <random>

#include "proto/methods.hpp"
#include "store/policy.hpp"

namespace tarry::bench {

inline constexpr proto::Channel kChannel = 1;

struct Workload {
  std::string publish_to, consume_from;  // URLs; no consumer if the second is empty
  std::string vhost = "/", ca, name = "tarry-bench";
  std::string via = "delayed";  // or inlet, ttl or plain
  std::string queue = "classic";
  std::string keys = "none";  // or put, or cancel; the same seed gives the same keys
  std::int64_t count = 100'000, size = 256, connections = 1, window = 1000, rate = 0;
  std::int64_t exchanges = 1, transaction = 0, idle_s = 0, limit_s = 120, seed = 1;
  Millis min_ms = 1000, max_ms = 1000, all_due_ms = 0;
  bool topic = false, declare_each = false, keep = false;
};

// The start of each body.
struct Stamp {
  static constexpr std::size_t kBytes = 16;
  std::int64_t number, due_us;
};

class Script {
 public:
  explicit Script(const Workload& workload);

  // These two end with a request whose answer is basic.qos-ok.
  void write_set_up(std::string& out) const;
  void write_clean_up(std::string& out) const;
  void write_publish(std::string& out, std::int64_t number, std::int64_t elapsed_us, std::size_t frame_max);

 private:
  std::string exchange(std::int64_t number) const {
    return workload_.name + "." + std::to_string(number % workload_.exchanges);
  }
  std::string first_queue() const { return workload_.name + (workload_.via == "ttl" ? ".wait" : ""); }
  void write_declare(std::string& out, std::int64_t number) const;

  const Workload& workload_;
  std::mt19937_64 random_;
  std::string body_, headers_;
};

}  // namespace tarry::bench
