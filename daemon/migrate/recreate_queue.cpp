// A queue's messages and bindings go to its stand-in and come back. The new binding is always made before the old one
// is removed, so a message that does not cross tarry may be doubled in that moment, but is not lost.
#include <fmt/format.h>

#include <thread>

#include "daemon/cli/terminal.hpp"
#include "daemon/migrate/recreate.hpp"
#include "daemon/migrate/session.hpp"
#include "daemon/migrate/sidecar.hpp"

namespace tarry::migrate {
namespace {

constexpr Millis kPatienceMs = 60'000;
constexpr std::chrono::milliseconds kPoll(50);
constexpr int kMostRounds = 100;

// The stand-in must neither drop messages nor go away. What expires by itself is dead-lettered as from the original.
json::object without_limits(json::object settings, const std::string& prefix) {
  for (const char* limit : {"message-ttl", "max-length", "max-length-bytes", "expires", "federation-upstream",
                            "federation-upstream-set", "federation-upstream-pattern"})
    settings.erase(prefix + limit);
  return settings;
}

class Recreation {
 public:
  Recreation(const Broker& broker, const StandIn& stand_in)
      : management_(broker.management),
        stand_in_(stand_in),
        queue_(stand_in.original_name()),
        target_(stand_in.target()),
        session_(broker.settings, management_.user(), management_.password(), stand_in.vhost()),
        standstill_(broker.settings, stand_in.vhost()) {
    // Otherwise the vhost's default type would apply, which may have changed.
    target_.at("arguments").as_object().emplace("x-queue-type", text(target_, "type"));
  }

  void run() {
    standstill_.stop_consumers(queue_);
    const json::value original = stand_in_.original();
    try {
      if (!original.is_null() && !stand_in_.is_target(original)) replace(original);
    } catch (const std::runtime_error&) {
      try {
        restore();
      } catch (const std::runtime_error& error) {
        cli::complain(fmt::format("messages of queue '{}' wait in '{}' until this is run again, since {}", queue_,
                                  stand_in_.name(), error.what()));
      }
      throw;
    }
    restore();
  }

 private:
  bool has_stand_in() const { return !management_.get({"queues", stand_in_.vhost(), stand_in_.name()}).is_null(); }

  void replace(const json::value& original) {
    wait_for_consumers();
    create_stand_in(original);
    pour(queue_, stand_in_.name());
    standstill_.stop_all();
    move_bindings(queue_, stand_in_.name());
    for (int round = 0; round < kMostRounds; ++round) {
      pour(queue_, stand_in_.name());
      standstill_.stop_all();
      wait_for_consumers();
      try {
        if (session_.depth(queue_).ready == 0) return session_.replace_queue(target_);
      } catch (const Refused& refused) {
        if (refused.code != proto::Reply::kPreconditionFailed) throw;
      }
    }
    throw std::runtime_error(
        fmt::format("queue '{}' is never empty: something publishes to it by name past tarry, and must pause", queue_));
  }

  void create_stand_in(const json::value& original) {
    stand_in_.create_exchange("fanout", {});
    json::object policy = without_limits(stand_in_.policy_of(original), "");
    policy["dead-letter-exchange"] = field(target_, "arguments", "x-dead-letter-exchange");
    stand_in_.impose_policy(stand_in_.name(), policy);
    json::value queue = target_;
    queue.at("name") = stand_in_.name();
    queue.at("durable") = true;
    queue.at("arguments") = without_limits(members(field(target_, "arguments")), "x-");
    management_.define("queues", {queue});
  }

  // Also undoes a replacement that failed.
  void restore() {
    if (has_stand_in()) {
      standstill_.stop_all();
      if (stand_in_.original().is_null()) management_.define("queues", {target_});
      try {
        pour(stand_in_.name(), queue_);
      } catch (const std::runtime_error&) {
        move_bindings(stand_in_.name(), queue_);  // new messages, at least, need not wait for the next run
        throw;
      }
      move_bindings(stand_in_.name(), queue_);
      const Millis deadline = net::steady_ms() + kPatienceMs;
      // A quorum queue counts our consumer until it has recorded the last ack.
      for (Session::Depth left{1}; left.ready + left.consumers > 0; left = session_.depth(stand_in_.name())) {
        pour(stand_in_.name(), queue_);
        if (net::steady_ms() > deadline) throw std::runtime_error("queue '" + stand_in_.name() + "' does not empty");
      }
    }
    stand_in_.remove();
  }

  // A deleted queue takes its unacked messages with it.
  void wait_for_consumers() {
    const Millis deadline = net::steady_ms() + kPatienceMs;
    while (session_.depth(queue_).consumers > 0 || unacked() > 0) {
      if (net::steady_ms() > deadline)
        throw std::runtime_error(fmt::format(
            "after a minute, queue '{}' still has unacked messages, or a consumer that does not go through this tarry",
            queue_));
      progress_.show("waiting for its consumers to finish their messages");
      standstill_.renew();
      std::this_thread::sleep_for(kPoll);
    }
    progress_.clear();
  }

  // A quorum queue's figure is seconds old, but it counts a cancelled consumer for as long as that has messages.
  // Only the list has a classic queue's present figure on every version.
  std::int64_t unacked() const {
    if (text(target_, "type") == "quorum") return 0;
    const json::value queues =
        management_.get({"queues", stand_in_.vhost()},
                        "disable_stats=true&enable_queue_totals=true&columns=name,messages_unacknowledged");
    for (const json::value& queue : items(queues))
      if (text(queue, "name") == queue_) return number(queue, "messages_unacknowledged");
    return 0;
  }

  void move_bindings(const std::string& from, const std::string& to) {
    for (const json::value& binding : stand_in_.copy_bindings(from, to)) {
      standstill_.renew();
      unbind(management_, binding);
    }
    std::this_thread::sleep_for(2 * kPoll);  // for messages that were routed and have not yet arrived
  }

  // Through a fanout exchange, since the default exchange would change the routing keys.
  void pour(const std::string& from, const std::string& to) {
    if (pours_into_ != to) {
      json::value binding =
          json::object{{"vhost", stand_in_.vhost()}, {"source", stand_in_.name()}, {"destination_type", "queue"},
                       {"destination", from},        {"routing_key", ""},          {"properties_key", "~"}};
      unbind(management_, binding);
      binding.at("destination") = to;
      management_.define("bindings", {binding});
      pours_into_ = to;
    }
    session_.pour(from, stand_in_.name(), may_impersonate_, [&](std::int64_t done, std::int64_t total) {
      standstill_.renew();
      progress_.show(fmt::format("{} of {} messages moved {}", done, total, to == queue_ ? "back" : "aside"));
    });
    progress_.clear();
  }

  const Management& management_;
  const StandIn& stand_in_;
  std::string queue_, pours_into_;
  json::value target_;
  bool may_impersonate_ = has_tag(management_.get({"whoami"}), "impersonator");
  Session session_;
  Standstill standstill_;
  cli::Progress progress_;
};

}  // namespace

void recreate_queue(const Broker& broker, const StandIn& stand_in) { Recreation(broker, stand_in).run(); }

}  // namespace tarry::migrate
