// One destination's messages between their claim and the broker's answer.
//
// It sends in order on one channel at a time, and changes channel only when nothing can be overtaken. What it cannot
// send within a moment it gives back to the store, where it can be cancelled and paused and takes no memory. It is
// then held: the store claims nothing for it until it can send again.
#pragma once

#include "daemon/release/pool.hpp"
#include "daemon/release/settler.hpp"

namespace tarry::release {

class Outbox : User {
 public:
  enum class State : std::uint8_t {
    kFlowing,
    kStuck,    // the broker has left one of its messages unconfirmed for kStuckMs, or it was evicted
    kSuspect,  // the broker refused one of several messages, so they go one at a time
  };

  // What a vhost's outboxes share.
  struct Shared {
    Pool& pool;
    Settler& settler;
    Millis now = 0;
    std::int64_t unsent_bytes = 0;
    std::vector<Outbox*> ready;                              // these should be advanced
    std::array<std::deque<Outbox*>, kRoles.size()> waiting;  // for a channel, by role
    std::vector<store::Destination> culprits;                // one of their messages has broken a connection on its own
    bool holds_changed = false;
    std::uint64_t demands_made = 0;
  };

  Outbox(store::Destination destination, Shared& shared) : destination_(std::move(destination)), shared_(shared) {}
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;

  void add(store::Message message);
  // Sends what it can. For one that has been taken from Shared::ready.
  void advance();
  // For one that has been taken from Shared::waiting. With no connection, it must choose again.
  void stop_waiting(Pool::Member* connection);
  void tick();
  void give_back_unsent();
  // The store has heard this many demands, and all that it claimed before has come.
  void demands_heard(std::uint64_t count);
  // Gives it a connection of its own for a while, where its messages can harm no other.
  void quarantine();

  const store::Destination& destination() const { return destination_; }
  State state() const { return stuck_since_ ? State::kStuck : suspects_ > 0 ? State::kSuspect : State::kFlowing; }
  Millis stuck_ms() const { return shared_.now - stuck_since_.value_or(shared_.now); }
  // While it is stuck. After an eviction it has none on a channel, and one stands for those that were given back.
  std::size_t stuck_messages() const { return std::max<std::size_t>(unconfirmed_, 1); }
  bool held() const { return hold_.has_value(); }
  bool idle() const { return unsent_.empty() && unconfirmed_ == 0; }
  // Nothing refers to it, and it has nothing to remember.
  bool finished() const;

  bool told_stuck = false;  // the log has called it stuck, and not yet taken that back

 private:
  struct Hold {
    // Until the store has heard this demand, it may send messages that would overtake those that were given back.
    std::uint64_t demand;
    bool heard = false;
    Millis at_least_until = 0;
  };
  struct Unsent {
    store::Message message;
    Millis since;
  };

  void delivered(const store::Message& message) override;
  void failed(const store::Message& message, const Failure& failure) override;
  void in_doubt(const store::Message& message, Doubt doubt) override;
  void channel_changed() override { wake(); }
  void channel_lost() override;
  void still_stuck(Millis since) override;

  void wake();
  void hold();
  store::Message take_unsent();
  void note_end(bool in_doubt);
  bool find_channel();
  Role wanted_role();
  bool can_take(Role role, bool may_wait);
  bool one_at_a_time() const;
  bool rationed() const;
  bool has_room(std::size_t bytes);
  bool may_leave();
  void take_channel(Pool::Member& connection);
  void leave();

  store::Destination destination_;
  Shared& shared_;
  std::deque<Unsent> unsent_;
  std::size_t unconfirmed_ = 0, suspects_ = 0;
  Pool::Member* connection_ = nullptr;
  Seat* seat_ = nullptr;          // on that connection
  std::size_t confirmed_ = 0;     // since it was last evicted
  int evictions_ = 0;             // since the broker last confirmed one of its messages
  int channels_left_behind_ = 0;  // with messages unconfirmed, since it last had none
  bool ready_ = false, waiting_ = false;
  bool had_turn_ = false;  // the broker has answered since it took its channel
  bool in_doubt_ = false;  // so ended the last of its messages
  std::optional<Hold> hold_;
  std::optional<Millis> stuck_since_, stuck_at_this_tick_;
  Millis used_at_ = shared_.now, backlog_until_ = 0, large_until_ = 0, quarantined_until_ = 0;
};

}  // namespace tarry::release
