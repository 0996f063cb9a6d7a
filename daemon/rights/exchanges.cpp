#include "daemon/rights/exchanges.hpp"

#include <utility>

#include "daemon/upstream/replies.hpp"

namespace tarry::rights {
namespace {

using proto::Bytes;

constexpr std::size_t kMostRemembered = 50'000;

std::string name_of(Bytes vhost, Bytes exchange) {
  std::string name;
  proto::Writer(name).short_text(vhost).raw(exchange);
  return name;
}

}  // namespace

Exchanges::Known Exchanges::find(Bytes vhost, Bytes exchange) const {
  for (const Bytes built_in : {"", "amq.direct", "amq.fanout", "amq.headers", "amq.match"})
    if (exchange == built_in) return {false};
  if (exchange == "amq.topic") return {true};
  const std::string name = name_of(vhost, exchange);
  const auto found = keys_matter_.find(name);
  const bool known = found != keys_matter_.end();
  return {!known || found->second, deletes_[slot_of(name)], !known && can_ask_type(vhost, exchange)};
}

void Exchanges::has_type(Bytes vhost, Bytes exchange, Bytes type) {
  if (keys_matter_.size() >= kMostRemembered) keys_matter_.erase(keys_matter_.begin());
  // The plugin's exchange may be replaced by a topic exchange.
  const bool keys_matter = type.empty() || type == "topic" || type == "x-delayed-message";
  const auto [entry, fresh] = keys_matter_.try_emplace(name_of(vhost, exchange), keys_matter);
  generation_ += fresh || std::exchange(entry->second, keys_matter) != keys_matter;
}

void Exchanges::deleted(Bytes vhost, Bytes exchange) {
  const std::string name = name_of(vhost, exchange);
  keys_matter_.erase(name);
  ++deletes_[slot_of(name)];
  ++generation_;
}

void Exchanges::note_refusal(Bytes vhost, Bytes exchange, const proto::Close& refusal) {
  if (const auto type = upstream::type_shown_by(refusal)) return has_type(vhost, exchange, *type);
  if (upstream::refuses_routing_key(refusal)) return has_type(vhost, exchange, "topic");
  if (refusal.code == proto::Reply::kNotFound) generation_ += keys_matter_.erase(name_of(vhost, exchange));
}

}  // namespace tarry::rights
