#include "daemon/upstream/check.hpp"

#include <algorithm>
#include <deque>
#include <list>
#include <utility>

#include "daemon/log.hpp"
#include "daemon/net/loop.hpp"
#include "daemon/rights/prober.hpp"
#include "daemon/upstream/link.hpp"
#include "daemon/upstream/replies.hpp"
#include "proto/table.hpp"

namespace tarry::upstream {
namespace {

using proto::Method;
using proto::Reply;
using rights::Question;
using rights::Verdict;

constexpr Millis kPatienceMs = 15'000;  // for one vhost
constexpr proto::Channel kProbeChannel = 1;
constexpr std::size_t kMostHeldSamples = 8;

// What to try in one vhost.
struct Plan {
  std::string vhost;
  bool required = false;  // the URL, a route or the store names it
  std::vector<const config::Route*> routes;
  std::deque<std::string> samples;  // exchanges to try, if the routes show none that may be written to
};

std::deque<Plan> make_plans(const config::Settings& settings, const config::Broker& broker, const Held& held,
                            const std::vector<std::string>& exchanges) {
  std::map<std::string, Plan> by_vhost;
  const std::string home = broker.vhost.value_or("/");
  by_vhost[home].required = broker.vhost.has_value();
  for (const config::Route& route : settings.routes) {
    Plan& plan = by_vhost[route.match.vhost.value_or(route.from_queue ? "/" : home)];
    plan.required |= route.hold && (route.match.vhost || route.from_queue);
    if (route.hold) plan.routes.push_back(&route);
  }
  for (const auto& [vhost, known] : held) {
    by_vhost[vhost].required = true;
    std::copy_n(known.begin(), std::min(known.size(), kMostHeldSamples), std::back_inserter(by_vhost[vhost].samples));
  }
  std::deque<Plan> plans;
  for (auto& [vhost, plan] : by_vhost) {
    plan.vhost = vhost;
    plan.samples.insert(plan.samples.begin(), {"", "amq.direct"});
    plan.samples.insert(plan.samples.begin(), exchanges.begin(), exchanges.end());
    plans.push_back(std::move(plan));
  }
  return plans;
}

std::string describe(const std::string& exchange) {
  return exchange.empty() ? "the default exchange" : "exchange '" + exchange + "'";
}

// Logs in to one vhost of one broker, once, and tries there what the plan says.
class Visit : Link::Owner {
 public:
  Visit(Account& account, const std::string& who, Plan plan, std::vector<Finding>& findings, Millis now)
      : plan_(std::move(plan)),
        where_(fmt::format("{}, vhost '{}'", who, plan_.vhost)),
        findings_(findings),
        deadline_(now + kPatienceMs),
        link_(account, plan_.vhost, "check", *this) {}

  // Returns whether it is over.
  bool tick(Millis now) {
    if (!over_) link_.tick(now);
    if (now > deadline_) on_down({Reply::kConnectionForced, "no answer; is the broker blocking publishers?"});
    return over_;
  }

  // The broker or the login has failed, as they would in any vhost.
  bool broke_off() const { return broke_off_; }
  bool may_write() const { return may_write_; }

 private:
  struct Queue {
    std::string name;
    bool is_inlet;  // which tarry will declare
  };

  void note(bool ok, const std::string& text) { findings_.push_back({ok, where_ + ": " + text}); }

  void on_up() override {
    note(true, "logged in");
    prober_.emplace(link_.wire(), kProbeChannel, link_.client().tune().frame_max);
    for (const config::Route* route : plan_.routes) {
      const store::Target to = route->policy ? route->policy->to : store::Target{};
      if (const auto& exchange = to.exchange ? to.exchange : route->match.exchange)
        try_exchange(*exchange, to.routing_key.value_or(route->match.routing_key.value_or("")), true);
      if (route->queue()) try_queue(*route->queue(), route->inlet);
      if (route->inlet) try_inlet(*route->queue());
    }
    proto::Properties other_user;
    other_user.set(proto::Property::kUserId, "someone else");
    prober_->ask(Question({"", "", other_user, {false}}), [this](const Verdict& verdict) {
      if (verdict && verdict->code == Reply::kPreconditionFailed)
        note(true, "has no impersonator tag, so delayed messages with another user's user_id will be refused");
    });
  }

  void try_exchange(const std::string& exchange, const std::string& routing_key, bool needed) {
    prober_->ask(Question({exchange, routing_key, {}, {!exchange.empty()}}),
                 [this, exchange, needed](const Verdict& verdict) {
                   // The right is checked first, and applications declare their exchanges when they start.
                   if (!verdict || verdict->code == Reply::kNotFound) {
                     may_write_ = true;
                     note(true, "may publish to " + describe(exchange) + (verdict ? ", which does not exist yet" : ""));
                   } else if (needed) {
                     note(false, "needs write permission on " + describe(exchange) + ": " + verdict->text);
                   } else {
                     note(true, "may not publish to " + describe(exchange));
                   }
                 });
  }

  // Both rights are checked before anything else, and neither question can reach the inlet's queue.
  void try_inlet(const std::string& inlet) {
    try_exchange(inlet, "", true);
    for (const std::string& name : {inlet, config::expired_queue_of(inlet)}) {
      if (!rights::can_ask_type(plan_.vhost, name)) continue;
      prober_->ask({Question::Kind::kType, name}, [this, name, needed = name == inlet](const Verdict& verdict) {
        if (verdict && verdict->code == Reply::kAccessRefused)
          note(!needed,
               "needs configure permission on '" + name + (needed ? "'" : "', if messages have an expiration"));
      });
    }
  }

  // The broker checks the right and the queue before the arguments. So a consume with a bad argument gets its verdict
  // and no delivery, which a quorum queue would count against the message.
  void try_queue(const std::string& queue, bool is_inlet) {
    const proto::Channel channel = queues_.emplace(++last_channel_, Queue{queue, is_inlet}).first->first;
    std::string arguments;
    proto::Writer writer(arguments);
    proto::write_text_field(writer, "x-priority", "tarry check");
    proto::write_channel_open(link_.wire().buffer(), channel);
    proto::write_qos(link_.wire().buffer(), channel, 1);
    proto::write_consume(link_.wire().buffer(), channel, queue, false, "", arguments);
  }

  void on_frame(const proto::Frame& frame) override {
    if (frame.channel == kProbeChannel) return prober_->on_frame(frame);
    if (frame.method != Method::kConsumeOk && frame.method != Method::kChannelClose) return;
    const auto queue = queues_.extract(frame.channel);
    if (!queue) return;
    if (frame.method == Method::kChannelClose) {
      proto::write_method(link_.wire().buffer(), frame.channel, Method::kChannelCloseOk);
      const proto::Close close = proto::Close::read(frame.payload);
      if (close.code != Reply::kPreconditionFailed && (close.code != Reply::kNotFound || !queue.mapped().is_inlet))
        return note(false, "cannot read queue '" + queue.mapped().name + "': " + close.text);
    }
    note(true, "may read queue '" + queue.mapped().name + "'");
  }

  void on_quiet() override {
    if (prober_->idle() && !may_write_ && !plan_.samples.empty()) {
      try_exchange(plan_.samples.front(), "", false);
      plan_.samples.pop_front();
    }
    prober_->flush();
    over_ |= prober_->idle() && queues_.empty();
  }

  void on_down(const proto::Close& why) override {
    if (std::exchange(over_, true)) return;
    broke_off_ = !refuses_vhost(why);
    if (broke_off_) return note(false, why.text);
    note(!plan_.required, "the login works, but not in this vhost, so nothing can be released there: " + why.text);
  }

  Plan plan_;
  std::string where_;
  std::vector<Finding>& findings_;
  Millis deadline_;
  bool over_ = false, broke_off_ = false, may_write_ = false;
  Link link_;
  std::optional<rights::Prober> prober_;
  std::map<proto::Channel, Queue> queues_;
  proto::Channel last_channel_ = kProbeChannel;
};

// Visits one broker's vhosts in turn, so that a wrong password is tried once and locks no account.
class Tour {
 public:
  Tour(Account account, const config::Broker& broker, std::deque<Plan> plans, std::vector<Finding>& findings)
      : account_(std::move(account)),
        who_(fmt::format("{} as '{}'", broker.address.text(), broker.user)),
        plans_(std::move(plans)),
        findings_(findings) {}

  // Returns whether it is over.
  bool tick(Millis now) {
    if (visit_ && !visit_->tick(now)) return false;
    if (visit_ && visit_->broke_off()) return true;
    may_write_ |= visit_ && visit_->may_write();
    if (!plans_.empty()) {
      visit_.emplace(account_, who_, std::move(plans_.front()), findings_, now);
      plans_.pop_front();
      return false;
    }
    if (!may_write_)
      findings_.push_back(
          {false, who_ + ": can release nowhere that was tried. Give it write permission; or, if it has that "
                         "elsewhere, name the vhost in the upstream URL and an exchange with --exchange"});
    return true;
  }

 private:
  Account account_;
  std::string who_;
  std::deque<Plan> plans_;
  std::vector<Finding>& findings_;
  std::optional<Visit> visit_;
  bool may_write_ = false;
};

}  // namespace

std::vector<Finding> check_upstream(const config::Settings& settings, const Held& held,
                                    const std::vector<std::string>& exchanges) {
  std::vector<Finding> findings;
  const net::TlsContext tls(settings.upstream_tls);
  net::Loop loop;
  std::list<Tour> tours;
  for (const config::Broker& broker : settings.upstream)
    tours.emplace_back(Account{loop.dialer({broker}, tls), settings.upstream_password_file}, broker,
                       make_plans(settings, broker, held, exchanges), findings);
  loop.every(10, [&] {
    tours.remove_if([now = net::steady_ms()](Tour& tour) { return tour.tick(now); });
    if (tours.empty()) loop.stop();
  });
  loop.run();
  return findings;
}

}  // namespace tarry::upstream
