#include "daemon/core.hpp"

#include <algorithm>

namespace tarry {
namespace {

// When connections are short, a vhost keeps one only from this long before its next message is due.
constexpr Millis kConnectAheadMs = 6000;

}  // namespace

Core::Core(const Surroundings& surroundings, Millis now)
    : worker_(surroundings.worker),
      shared_{surroundings.rules, surroundings.events, delayed_},
      account_(surroundings.dial, settings().upstream_password_file),
      releaser_({account_, settings(), shared_.events, store_clock_,
                 [this](auto settlements, std::int64_t freed) { worker_.settle(std::move(settlements), freed); },
                 [this](auto demand, auto heard) { worker_.set_demand(std::move(demand), std::move(heard)); }},
                now),
      rights_(account_, shared_.exchanges, now),
      proxy_({surroundings.dial, surroundings.dial_without_certificate, store_clock_, [this] { return worker_.full(); },
              apply_, [this](const std::string& vhost) { return rights_.desk_for(vhost); }},
             shared_, surroundings.most_connections),
      reader_surroundings_{account_, surroundings.rules, store_clock_,
                           [this](const store::Lane& lane) { return shared_.gate.takes(lane); }, apply_} {}

void Core::on_applied(const storage::Applied& applied) {
  storage::count_applied(applied, shared_.events);
  const store::Lane* last = nullptr;
  for (const store::Change& change : applied.changes) {
    const store::Lane* lane = change.message.lane.get();
    if (lane != last && (!last || lane->vhost != last->vhost)) releaser_.expect(lane->vhost);
    last = lane;
  }
  proxy_.store_has_room();
}

void Core::on_report(const storage::Report& report) {
  shared_.gate.update(report, settings(), store_health_);
  if (!report.summary) return;
  std::set<std::string> vhosts;
  const bool takes_turns = account_.short_of_connections(now_);
  const Millis soon = store_clock_() / 1000 + kConnectAheadMs;
  for (const store::LaneSummary& lane : report.summary->lanes)
    if (lane.pending.messages > 0 && (!takes_turns || (lane.first_due < soon && !lane.paused)))
      vhosts.insert(lane.lane.vhost);
  // What is read from a queue can be due at once.
  for (const intake::QueueReader& reader : readers_) vhosts.insert(reader.route().match.vhost.value_or("/"));
  releaser_.need(std::move(vhosts));
}

void Core::tick(Millis now) {
  now_ = now;
  account_.tick(now);
  follow_standstills();
  note_inlets();
  delayed_.tick(now);
  proxy_.tick(now);
  rights_.tick(now, releaser_.needs());
  releaser_.tick(now);
  for (intake::QueueReader& reader : readers_) reader.tick(now);
  readers_.remove_if([](const intake::QueueReader& reader) { return reader.stopped(); });
}

void Core::follow_rules() {
  account_.configure(settings().upstream_heartbeat_s);
  worker_.set_min_free_disk(settings().min_free_disk);
  ++shared_.reloads;
  for (intake::QueueReader& reader : readers_) {
    if (reader.stopping() ||
        std::ranges::any_of(settings().routes, [&](const auto& route) { return reader.serves(route); }))
      continue;
    if (reader.route().inlet)
      log::warn(fmt::format("the inlet '{}' has no route any more: what reaches it from now on waits there unread",
                            *reader.route().queue()));
    reader.stop();
  }
  for (const config::Route& route : settings().routes) {
    if (!route.queue()) continue;
    const auto reader =
        std::ranges::find_if(readers_, [&](const auto& one) { return !one.stopping() && one.serves(route); });
    reader != readers_.end() ? reader->set_route(route) : void(readers_.emplace_back(reader_surroundings_, route));
  }
  note_inlets();
  releaser_.announce_demand();
}

void Core::note_inlets() {
  shared_.inlets.clear();
  for (const intake::QueueReader& reader : readers_) {
    if (!reader.route().inlet || reader.stopping()) continue;
    Health::Inlet inlet = reader.inlet_health();
    shared_.inlets[inlet.vhost][inlet.exchange] = {reader.has_declared_inlet(), std::move(inlet.error)};
  }
}

bool Core::remember_delayed(const store::DelayedExchange& exchange) {
  shared_.exchanges.has_type(exchange.vhost, exchange.name, exchange.type);
  delayed_.declared(exchange.vhost, exchange.name, exchange.type, false);
  return delayed_.settled(exchange.vhost, exchange.name);
}

void Core::stand_still(const std::string& vhost, proxy::Standstill standstill, Millis for_ms) {
  standstill.until = now_ + for_ms;
  shared_.standstills[vhost] = std::move(standstill);
  follow_standstills();
  proxy_.run_all();
}

void Core::follow_standstills() {
  std::erase_if(shared_.standstills, [&](const auto& entry) { return entry.second.until <= now_; });
  std::set<std::string> vhosts;
  for (const auto& [vhost, standstill] : shared_.standstills)
    if (!standstill.only_consumers) vhosts.insert(vhost);
  releaser_.hold_back(std::move(vhosts));
}

std::optional<std::string> Core::still_moving(const std::string& vhost) const {
  const proxy::Standstill* standstill = shared_.standstill(vhost);
  if (!standstill) return "there is no standstill";
  if (const std::size_t clients = proxy_.moving(vhost))
    return fmt::format("{} of tarry's clients are in a transaction, or wait for the broker", clients);
  if (!standstill->only_consumers && !releaser_.is_still(vhost))
    return "the broker has not confirmed all released messages";
  return std::nullopt;
}

void Core::stop(const proto::Close& why) {
  releaser_.stop();
  for (intake::QueueReader& reader : readers_) reader.stop();
  proxy_.close_all(why);
}

Health Core::health() const {
  Health health = store_health_;
  releaser_.describe(health);
  health.client_connections = proxy_.connections();
  health.open_rights_checks = rights_.open_questions();
  health.release_bytes = worker_.release_bytes();
  for (const intake::QueueReader& reader : readers_)
    if (reader.route().inlet && !reader.stopping()) health.inlets.push_back(reader.inlet_health());
  return health;
}

}  // namespace tarry
