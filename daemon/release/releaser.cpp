#include "daemon/release/releaser.hpp"

#include <algorithm>

namespace tarry::release {
namespace {

constexpr Millis kKeepUnusedMs = 300'000;

}  // namespace

VhostLink& Releaser::link_to(const std::string& vhost) {
  const auto [entry, fresh] = links_.try_emplace(vhost, surroundings_, vhost, [this] { announce_demand(); });
  if (fresh) entry->second.tick(now_, true);
  return entry->second;
}

void Releaser::need(std::set<std::string> vhosts) {
  needed_ = std::move(vhosts);
  for (const std::string& vhost : needed_) link_to(vhost);
}

void Releaser::tick(Millis now) {
  now_ = now;
  for (auto& [vhost, link] : links_) link.tick(now, needed_.contains(vhost));
  // One link always stays, to know whether the broker is there.
  for (auto entry = links_.begin(); entry != links_.end() && links_.size() > 1; ++entry) {
    if (entry->second.unused_ms() < kKeepUnusedMs || !entry->second.idle()) continue;
    links_.erase(entry);
    return announce_demand();
  }
  if (links_.empty()) link_to("/");
}

void Releaser::send(std::vector<store::Message> messages) {
  if (stopping_) return;  // they stay in the store
  for (auto message = messages.begin(); message != messages.end();) {
    const std::string vhost = message->lane->vhost;
    VhostLink& link = link_to(vhost);
    for (; message != messages.end() && message->lane->vhost == vhost; ++message) link.send(std::move(*message));
    link.flush();
  }
}

void Releaser::ask(const std::string& vhost, std::vector<upstream::Prober::Asked> questions) {
  VhostLink& link = link_to(vhost);
  for (auto& [question, answer] : questions) link.ask(std::move(question), std::move(answer));
  link.flush();
}

void Releaser::announce_demand() {
  store::Demand demand;
  for (const auto& [vhost, link] : links_)
    if (link.takes_messages() && !stopping_) demand.vhosts.insert(vhost);
  for (const config::Route& route : surroundings_.settings.routes)
    if (route.release_per_s) demand.rates[route.name] = *route.release_per_s;
  demand_(std::move(demand));
}

void Releaser::stop() {
  stopping_ = true;
  announce_demand();
}

bool Releaser::idle() const {
  return std::ranges::all_of(links_, [](const auto& entry) { return entry.second.idle(); });
}

void Releaser::describe(Health& health) const {
  // A vhost that we are refused shows only that the broker was there at the last attempt.
  const bool any_away = std::ranges::any_of(
      links_, [](const auto& entry) { return entry.second.down() && !entry.second.reaches_broker(); });
  for (const auto& [vhost, link] : links_) {
    health.broker_up |= link.up() || (link.reaches_broker() && !any_away);
    health.broker_blocked |= link.blocked().has_value();
    if (link.blocked()) health.broker_error = *link.blocked();
    if (link.down() && !link.reaches_broker() && !health.broker_blocked) health.broker_error = link.down()->text;
  }
}

}  // namespace tarry::release
