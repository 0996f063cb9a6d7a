// Which exchanges are delayed: the store's list, as the network thread's copy, so that a publish or a repeated declare
// costs a look-up in memory and nothing more.
//
// Sidecars that share a store each read its changes at every tick, and trust their copy for kTrustMs. So once a change
// has been in the store for that long, no sidecar acts without it.
#pragma once

#include "daemon/storage/access.hpp"

namespace tarry::storage {

class DelayedExchanges {
 public:
  static constexpr Millis kTrustMs = 600;
  // An auto-delete exchange goes with no word to tarry. Once unused, it is kept for half to all of this.
  static constexpr Millis kTemporaryMs = 2 * 3'600'000;

  using Waiter = std::function<void()>;
  // An auto-delete exchange is in use for as long as one of these lives.
  using Use = std::shared_ptr<const void>;

  DelayedExchanges(Access& store, store::Clock store_clock) : store_(store), store_clock_(std::move(store_clock)) {}

  // For a publish, which counts as a use.
  bool is_delayed(std::string_view vhost, std::string_view exchange);
  // Null if it is not delayed, and empty if its x-delayed-type is not known.
  const std::string* type_of(std::string_view vhost, std::string_view exchange) const;
  // Changes whenever an exchange becomes delayed or ceases to be.
  std::uint64_t generation() const { return 2 * added_ - known_.size(); }
  // Whether an exchange that is missing from the copy is sure to be an ordinary one.
  bool up_to_date() const { return now_ < trusted_until_; }
  // Whether the store has it, and every sidecar goes by that.
  bool settled(std::string_view vhost, std::string_view exchange) const;

  // The broker has agreed to the declare. An empty type leaves the one that is known. Null unless it is temporary.
  Use declared(std::string_view vhost, std::string_view exchange, std::string_view type, bool temporary);
  void deleted(std::string_view vhost, std::string_view exchange);
  // Calls the waiter once, if it still lives, when the store has next answered.
  void wait(std::weak_ptr<Waiter> waiter) { waiting_.push_back(std::move(waiter)); }
  void tick(Millis now);

 private:
  using Name = std::pair<std::string, std::string>;  // vhost and exchange
  using NameView = std::pair<std::string_view, std::string_view>;
  struct ByName {
    using is_transparent = void;
    bool operator()(const NameView& a, const NameView& b) const { return a < b; }
  };
  struct Known {
    std::string type;
    Millis until = store::kNever;       // by the store's clock
    Millis settled_at = store::kNever;  // by ours
    bool used = false;                  // published to or declared since it was last reviewed
    std::weak_ptr<const void> use;
  };

  void change(const Name& name, const std::string& type, Millis until);
  void sync();
  void on_synced(const std::vector<store::DelayedExchange>& written, const store::ExchangeNews& news, bool whole);
  void review_temporary_ones();
  Millis store_now() const { return store_clock_() / 1000; }

  Access& store_;
  store::Clock store_clock_;
  std::map<Name, Known, ByName> known_;
  std::map<Name, store::DelayedExchange, ByName> unwritten_;
  std::vector<std::weak_ptr<Waiter>> waiting_;
  std::uint64_t added_ = 0;  // to known_
  std::int64_t version_ = 0;
  bool syncing_ = false;
  Millis now_ = 0, trusted_until_ = 0, reviewed_at_ = 0;
};

}  // namespace tarry::storage
