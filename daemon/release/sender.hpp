// Publishes on the channels of one connection, with pipelined confirms, and says how each message ended.
#pragma once

#include <utility>

#include "daemon/net/output.hpp"
#include "daemon/release/channel.hpp"

namespace tarry::release {

// How much sending adds to a message's stored properties, frame and all.
inline constexpr std::size_t kHeaderGrowth = 80;

class Sender {
 public:
  // Opens one channel at once and keeps it, so that a broker that fills up later cannot stop release.
  // Until `wary_until` it has the broker say when each message is routed, so that a crash casts less suspicion.
  Sender(net::Output& output, const proto::Tune& tune, Millis now, Millis wary_until = 0);

  bool has_free_channel() const { return !free_.empty() || channels_.size() < tune_.channel_max; }
  // A seat lasts until its user leaves it, or is told that its channel is lost.
  Seat& take_channel(User& user);
  // Whether a channel that is taken has room for one more user.
  bool can_share();
  Seat& share_channel(User& user);
  // What is unconfirmed there still comes back to the user.
  void leave(Seat& seat);
  void publish(Seat& seat, store::Message message);

  void on_frame(const proto::Frame& frame);
  void tick(Millis now);
  // Tells the users that the output has room again. The one that published last is told last.
  void wake_users();
  // Closes the channel on which fewest messages wait for their queues. Returns false if the broker would not answer.
  bool evict_one_channel();
  // These two end every flight. The sender is of no use after them.
  void evict_all();
  void connection_lost(const proto::Close& why);

  std::size_t taken_channels() const { return channels_.size() - free_.size(); }
  bool idle() const { return taken_channels() == 0; }
  // Those that are taken and were not silent at the last tick.
  std::size_t moving_channels() const { return taken_channels() - silent_; }
  bool any_silent() const { return silent_ > 0; }
  // Those that the broker has agreed to open.
  std::size_t open_channels() const;
  // A common channel that healthy messages can go on passing through.
  bool has_reserve() const;
  // Some channel is taken, and each taken one is hopeless.
  bool hopeless() const;
  // A refusal since the last call that a new login might cure.
  bool take_login_doubt() { return std::exchange(login_doubt_, false); }

 private:
  void open(Channel& channel);
  void select_confirms(Channel& channel);
  void close(Channel& channel);
  void drop_left_seats(Channel& channel);
  void note_movement(Channel& channel);
  void tick(Channel& channel);
  std::map<std::uint64_t, Channel::Sent> take_unconfirmed(Channel& channel);
  void evict(Channel& channel);
  void on_confirm(Channel& channel, const proto::Confirm& confirm);
  static void on_returned(Channel& channel, proto::Bytes header);
  void on_close(Channel& channel, const proto::Close& close);

  net::Output& output_;
  proto::Tune tune_;
  Millis now_, wary_until_;
  std::deque<Channel> channels_;  // from number 1 up
  std::vector<Channel*> free_;    // the last was used last
  std::size_t silent_ = 0;
  std::size_t last_shared_ = 0;  // its index
  proto::Channel last_published_ = 0;
  bool login_doubt_ = false;
  std::string headers_;
};

}  // namespace tarry::release
