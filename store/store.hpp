// Held messages, behind the one interface that SQLite and PostgreSQL both implement.
// Calls are synchronous and come from one thread. What a call changes is synced to disk when it returns, or, if it
// throws, is done whole or not at all: a commit whose sync or connection failed may yet turn out to be there.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <stdexcept>
#include <vector>

#include "store/clock.hpp"
#include "store/message.hpp"

namespace tarry::store {

// The disk is full or failing, or the database is away. The store stays usable, and a later call may succeed.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Corrupt, from a newer version, or in use by another daemon. The daemon must stop.
struct Unusable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Change {
  enum class Kind : std::uint8_t {
    kPut,      // replaces the message that has its key; the store gives it its id
    kKeep,     // as kPut, but dropped if its key is taken
    kCancel,   // only the lane, routing key and key of the message count
    kRestore,  // as kKeep, but with its own id and state, and skipped if that id is stored
  };
  Kind kind = Kind::kPut;
  Message message;
};

// A key is free while its message is in flight. A put or cancel that finds such a message removes it, so that it
// cannot come back, but says kStored or kMissed. A keep leaves it, with no key, and says kStored.
enum class Outcome : std::uint8_t { kStored, kReplaced, kDropped, kCancelled, kMissed, kAlreadyStored };

// How a claimed message's flight ended. One for a message that is not in flight, or is gone, does nothing.
struct Settlement {
  enum class Kind : std::uint8_t { kRemove, kGiveBack, kRetry, kPark };
  Id id;
  Kind kind = Kind::kRemove;
  Millis retry_at = 0;  // kRetry
  Failures failures;    // kRetry and kPark
};

// The memory for all messages between their claim and the broker's socket. One large message may overshoot it.
inline constexpr std::int64_t kReleaseBudget = 32 << 20;

// What release can take now.
struct Demand {
  std::set<std::string> vhosts;         // those with a working connection
  std::map<std::string, double> rates;  // messages a second, by route; no entry: no limit
  // The broker turns this sidecar away from these vhosts. Their messages are claimed, so that they fail and are
  // parked, but only if no other sidecar could do better.
  std::set<std::string> refused;
  std::set<Destination> held;                 // these take nothing for now
  std::int64_t first_window = 1024;           // how many a destination may take before the broker has answered any
  std::int64_t spare_bytes = kReleaseBudget;  // what is left of the budget

  bool takes(const Destination& destination) const {
    const std::string& vhost = destination.lane->vhost;
    return (vhosts.contains(vhost) || refused.contains(vhost)) && !held.contains(destination);
  }
};

struct Claim {
  std::vector<Message> messages;  // each destination's in due order
  Millis wake_at = kNever;        // when to claim again, if nothing is applied or settled before
};

// Every part that is set must match.
struct Query {
  std::optional<Id> id;
  std::optional<std::string> vhost, exchange, key;
  std::optional<bool> parked;
  Position from;  // inclusive
  Millis due_before = kNever;
  std::size_t limit = 100;
  bool bodies = false;  // a page with bodies ends once it holds kPageBytes
};
inline constexpr std::size_t kPageBytes = 1 << 20;

struct Page {
  std::vector<Message> messages;  // in due order
  std::optional<Position> next;   // `from` for the next page, which may turn out empty
};

// An operator's change. Release and reschedule also unpark, and forget failures.
struct Edit {
  enum class Kind : std::uint8_t { kCancel, kRelease, kReschedule };
  Kind kind;
  Millis due = 0;

  // Whether it would change the message. One that it has moved is left alone when a later page meets it again.
  bool changes(const Message& message) const {
    if (message.in_flight) return false;
    if (kind == Kind::kCancel || message.parked) return true;
    return kind == Kind::kRelease ? message.due > due : message.due != due;
  }
};

// A part left out means all.
struct Scope {
  std::optional<std::string> vhost, exchange;

  bool covers(const Lane& lane) const {
    return (!vhost || *vhost == lane.vhost) && (!exchange || *exchange == lane.exchange);
  }
  bool covers(const Scope& other) const {
    return (!vhost || vhost == other.vhost) && (!exchange || exchange == other.exchange);
  }
  auto operator<=>(const Scope&) const = default;
};

// Keeps release from draining a backlog ahead of the bulk edit that is working through it.
struct Fence {
  std::int64_t id = 0;  // the edit's
  Scope scope;
  Millis from = 0, due_before = kNever;  // the due times that the edit has yet to see
};

struct Tidy {
  bool idle = false;      // nobody has published for a while
  bool disk_low = false;  // publishers are waiting for space
};

struct Tally {
  std::int64_t messages = 0;
  std::int64_t bytes = 0;  // of bodies

  Tally& operator+=(const Tally& other) {
    messages += other.messages;
    bytes += other.bytes;
    return *this;
  }
  bool operator==(const Tally&) const = default;
};

struct LaneSummary {
  Lane lane;
  Tally pending;  // all that is not parked, in flight or not
  Tally parked;
  Millis first_due = kNever;  // among the pending
  bool paused = false;
  std::int64_t parked_stored_bytes = 0;  // bodies, headers and all else that is stored of the parked
};

struct Summary {
  std::vector<LaneSummary> lanes;  // those that hold anything
  std::set<Scope> pauses;
  std::int64_t store_bytes = 0;
};

// An exchange on which x-delay means what it does with the plugin.
struct DelayedExchange {
  std::string vhost, name;
  std::string type;       // its x-delayed-type; empty: not known
  Millis until = kNever;  // when it ends

  bool operator==(const DelayedExchange&) const = default;
};
// A shared store goes on telling of an exchange's end for this long.
inline constexpr Millis kKeepEndedExchangeMs = 60'000;

struct ExchangeNews {
  std::vector<DelayedExchange> changed;
  std::int64_t version = 0;  // to ask with next time
  bool shared = false;       // other sidecars may change the list
  bool has_peers = false;    // and some may be running; set only when something has changed
};

class Store {
 public:
  virtual ~Store() = default;

  // The store's wall clock, from which a delay counts. It is never behind the clock that decides what is due.
  // Alone among these calls it may come from any thread, and never waits.
  virtual std::int64_t now_us() const = 0;

  // One commit: the settlements, then the changes in order. Returns an outcome for each change, and may move from
  // the changes' messages all but their lanes. If it throws, the same settlements can be given again.
  // With nothing to do it still writes, so it tells whether the store takes writes.
  virtual std::vector<Outcome> apply(std::span<const Settlement> settlements, std::span<Change> changes) = 0;

  // Puts in flight what is due, not parked and not paused, as far as Flights has room.
  // It is called after every other call, so it is nearly free when there is nothing to do.
  virtual Claim claim(const Demand& demand) = 0;

  // A slice of housekeeping, a few milliseconds long. Returns whether more is waiting.
  // It is called at least every 250 ms.
  virtual bool tidy(Tidy state) = 0;

  // Costs in proportion to the limit, not to what is stored.
  virtual Page scan(const Query& query) = 0;
  // Edits those of these scanned messages that are still stored and that Edit::changes. Returns how many.
  virtual std::size_t edit(std::span<const Message> messages, const Edit& edit) = 0;
  // A fence holds for every sidecar, and replaces the one with its id. It lapses within seconds unless raised again.
  virtual void raise_fence(const Fence& fence) = 0;
  virtual void lift_fence(std::int64_t id) = 0;

  virtual void pause(const Scope& scope) = 0;
  // Lifts every pause that the scope covers.
  virtual void resume(const Scope& scope) = 0;

  // Stores the changes, which name each exchange at most once. Returns what other sidecars have changed since that
  // version, and perhaps more. Version 0 gives the whole list.
  virtual ExchangeNews sync_exchanges(std::span<const DelayedExchange> changes, std::int64_t known_version) = 0;

  // Costs in proportion to the lanes.
  virtual Summary summary() = 0;
  // How many pending messages are due by now, for each lane that has any.
  virtual std::map<Lane, std::int64_t> count_overdue() = 0;
  // How many pending messages fall due in each minute of [from, to) that has any, by the minute's start.
  virtual std::map<Millis, std::int64_t> count_by_minute(Millis from, Millis to) = 0;

  // A consistent copy, made a slice at a time between other calls. Destroy it before the store, on the same thread.
  struct Backup {
    virtual ~Backup() = default;
    // Returns whether the copy is complete.
    virtual bool step() = 0;
  };
  // Null if this kind of store is backed up by other means.
  virtual std::unique_ptr<Backup> start_backup(const std::filesystem::path& file) = 0;
};

}  // namespace tarry::store
