// What is unconfirmed on one channel of release, whose it is, and what follows from that.
//
// A refusal closes a channel and leaves all on it in doubt, so as a rule a channel has one user, and is handed on only
// when nothing on it is unconfirmed. When stuck queues leave no other way, several users have a seat on it.
#pragma once

#include <deque>
#include <list>

#include "daemon/release/failure.hpp"

namespace tarry::release {

// With no confirm for this long a channel is silent, and with a message unconfirmed for this long it is stuck.
inline constexpr Millis kSilentMs = 400, kStuckMs = 2000;

// Why a message may or may not have reached a queue.
enum class Doubt : std::uint8_t {
  kLost,     // with its channel or connection
  kSuspect,  // and it may be the one that the broker refused
  kEvicted,  // it was waiting for its queue, and lost its channel for another user's sake
};

// Each message that a user has published comes back through exactly one of the first three.
struct User {
  virtual ~User() = default;
  virtual void delivered(const store::Message& message) = 0;
  virtual void failed(const store::Message& message, const Failure& failure) = 0;
  virtual void in_doubt(const store::Message& message, Doubt doubt) = 0;
  virtual void channel_changed() {}
  virtual void channel_lost() {}
  // At each tick, while one of its messages has been unconfirmed for kStuckMs.
  virtual void still_stuck(Millis /*since*/) {}
};

struct Channel;

// One user's part in a channel.
struct Seat {
  // Not while the channel closes or empties in order to close, nor while another user's message may hold it up.
  bool usable(Millis now) const;
  // The channel is silent, although the broker has handed all of this user's messages to the queues.
  bool waits_for_queues() const;
  // Not all of its queues need be stuck: a later message has been confirmed before an earlier one, or another user's
  // message holds up the channel.
  bool may_have_healthy_queues() const;

  User& user;
  Channel& channel;
  std::size_t unconfirmed = 0;
  std::uint64_t last_tag = 0, highest_confirmed = 0;
  bool left = false;
};

struct Channel {
  enum class State : std::uint8_t { kClosed, kOpening, kOpen, kClosing };
  struct Sent {
    store::Message message;  // with neither properties nor body
    Seat* seat;
    Millis at;
    std::optional<Failure> returned;
  };

  bool all_routed() const { return routed_tag == last_tag; }
  // Whether the broker is sure to read one more message here, however stuck the queues are.
  bool within_credit() const;
  // So few are unconfirmed that any number of healthy messages can pass them.
  bool harmless() const;
  bool takes_another_user(Millis now) const;
  // What is on it has waited for so long that nobody should wait for the channel.
  bool hopeless(Millis now) const;

  proto::Channel number = 0;
  State state = State::kClosed;
  std::list<Seat> seats;  // none while it is free
  // It is meant for several users, so each should send little.
  bool common = false;
  bool silent = false;
  int quiet_ticks = 0;  // for which it has been silent, and nothing was published
  // A RabbitMQ 3 channel that first met a quorum queue while its leader was down nacks for as long as it lives.
  bool nacked = false;
  std::map<std::uint64_t, Sent> sent;  // by tag
  std::uint64_t last_tag = 0;
  // A second confirm.select changes nothing, and its answer shows that all before it has been routed.
  std::deque<std::uint64_t> selected_at_tags;
  std::uint64_t routed_tag = 0;  // a confirm shows that too
  Millis opened_at = 0, moved_at = 0, published_at = 0;
  std::string return_text;  // of the basic.return whose header comes next
};

}  // namespace tarry::release
