#include "daemon/storage/delayed_exchanges.hpp"

#include <utility>

namespace tarry::storage {
namespace {

using store::DelayedExchange;
using store::kNever;

constexpr Millis kReviewEveryMs = 60'000;
// Sidecars read the store's clock a little differently, and none may take a delete for an end that is still to come.
constexpr Millis kClockSlackMs = 10'000;

}  // namespace

bool DelayedExchanges::is_delayed(std::string_view vhost, std::string_view exchange) {
  const auto found = known_.find(NameView(vhost, exchange));
  if (found == known_.end()) return false;
  found->second.used = true;
  return true;
}

const std::string* DelayedExchanges::type_of(std::string_view vhost, std::string_view exchange) const {
  const auto found = known_.find(NameView(vhost, exchange));
  return found == known_.end() ? nullptr : &found->second.type;
}

bool DelayedExchanges::settled(std::string_view vhost, std::string_view exchange) const {
  const auto found = known_.find(NameView(vhost, exchange));
  return found != known_.end() && now_ >= found->second.settled_at;
}

DelayedExchanges::Use DelayedExchanges::declared(std::string_view vhost, std::string_view exchange,
                                                 std::string_view type, bool temporary) {
  auto found = known_.find(NameView(vhost, exchange));
  const bool is_new = found == known_.end();
  if (is_new) found = known_.try_emplace(Name(vhost, exchange)).first;
  added_ += is_new;
  Known& known = found->second;
  known.used = true;
  // A declare with no type was passive, and so its flags may be anything.
  if (is_new || (!type.empty() && (type != known.type || temporary != (known.until != kNever)))) {
    known.type = type;
    known.until = temporary ? store_now() + kTemporaryMs : kNever;
    change(found->first, known.type, known.until);
  }
  if (known.until == kNever) return nullptr;
  Use use = known.use.lock();
  if (!use) known.use = use = std::make_shared<int>();
  return use;
}

void DelayedExchanges::deleted(std::string_view vhost, std::string_view exchange) {
  const Name name(vhost, exchange);
  // Another sidecar may have declared it a moment ago.
  if (known_.erase(name) > 0 || !up_to_date()) change(name, "", store_now() - kClockSlackMs);
}

void DelayedExchanges::change(const Name& name, const std::string& type, Millis until) {
  unwritten_[name] = {name.first, name.second, type, until};
  sync();
}

void DelayedExchanges::tick(Millis now) {
  now_ = now;
  if (now - reviewed_at_ >= kReviewEveryMs && up_to_date()) review_temporary_ones();
  if (trusted_until_ != kNever || !unwritten_.empty()) sync();
}

void DelayedExchanges::review_temporary_ones() {
  reviewed_at_ = now_;
  const Millis now = store_now();
  for (auto entry = known_.begin(); entry != known_.end();) {
    auto& [name, known] = *entry;
    const bool in_use = std::exchange(known.used, false) || !known.use.expired();
    if (in_use && known.until < now + kTemporaryMs / 2)
      unwritten_[name] = {name.first, name.second, known.type, known.until = now + kTemporaryMs};
    entry = known.until <= now ? known_.erase(entry) : std::next(entry);
  }
}

void DelayedExchanges::sync() {
  if (std::exchange(syncing_, true)) return;
  struct Exchange {
    std::vector<DelayedExchange> changes;
    store::ExchangeNews news;
  };
  const auto exchange = std::make_shared<Exchange>();
  for (const auto& [name, change] : unwritten_) exchange->changes.push_back(change);
  // After a long gap, the store no longer tells of all that ended in it.
  const bool whole =
      version_ == 0 || (trusted_until_ != kNever && now_ - trusted_until_ > store::kKeepEndedExchangeMs / 2);
  store_.run([exchange, version = whole ? 0 : version_](
                 store::Store& store) { exchange->news = store.sync_exchanges(exchange->changes, version); },
             [this, exchange, whole, asked_at = now_](const std::exception_ptr& error) {
               syncing_ = false;
               if (error) {
                 version_ = 0;  // a fail-over may have taken versions back, so the next tick reads the whole list
                 return;
               }
               trusted_until_ = exchange->news.shared ? asked_at + kTrustMs : kNever;
               on_synced(exchange->changes, exchange->news, whole);
             });
}

void DelayedExchanges::on_synced(const std::vector<DelayedExchange>& written, const store::ExchangeNews& news,
                                 bool whole) {
  // Our clock may be a tick behind.
  const Millis settled_at = news.has_peers ? now_ + kTrustMs + kTrustMs / 3 : 0;
  version_ = news.version;
  std::set<Name> listed;
  for (const DelayedExchange& exchange : written) {
    const Name name(exchange.vhost, exchange.name);
    if (unwritten_.at(name) == exchange) unwritten_.erase(name);
    if (const auto found = known_.find(name); found != known_.end() && !unwritten_.contains(name))
      found->second.settled_at = std::min(found->second.settled_at, settled_at);
  }
  for (const DelayedExchange& exchange : news.changed) {
    Name name(exchange.vhost, exchange.name);
    if (unwritten_.contains(name)) continue;
    if (exchange.until <= store_now()) {
      known_.erase(name);
      continue;
    }
    added_ += !known_.contains(name);
    Known& known = known_.try_emplace(name, Known{.settled_at = whole ? 0 : settled_at}).first->second;
    known.type = exchange.type;
    known.until = exchange.until;
    if (whole) listed.insert(std::move(name));
  }
  if (whole)
    std::erase_if(
        known_, [&](const auto& entry) { return !listed.contains(entry.first) && !unwritten_.contains(entry.first); });
  if (!unwritten_.empty()) sync();
  for (const auto& waiting : std::exchange(waiting_, {}))
    if (const auto waiter = waiting.lock()) (*waiter)();
}

}  // namespace tarry::storage
