// Publishes claimed messages on one connection, with pipelined confirms, and says how each one ended.
#pragma once

#include <deque>
#include <unordered_map>

#include "daemon/net/output.hpp"
#include "daemon/release/failure.hpp"
#include "proto/methods.hpp"

namespace tarry::release {

// How much sending adds to a message's stored properties, frame and all.
inline constexpr std::size_t kHeaderGrowth = 80;

class Sender {
 public:
  // Each message that is given to send comes back through exactly one of these.
  struct Results {
    virtual ~Results() = default;
    virtual void delivered(const store::Message& message) = 0;
    virtual void failed(const store::Message& message, const Failure& failure) = 0;
    // It may or may not have reached the broker, through no fault of its own.
    virtual void given_back(const store::Message& message) = 0;
    // More first attempts wait for an exchange than the window holds, and none is in flight. They may be taken away.
    virtual void take_backlog(const std::string& /*exchange*/, std::deque<store::Message>& /*waiting*/) {}
  };
  static constexpr std::size_t kNoWindow = SIZE_MAX;

  // It uses the channels from `first_channel` up, each with at most `window` messages in flight.
  Sender(net::Output& output, const proto::Tune& tune, proto::Channel first_channel, Results& results,
         std::size_t window = kNoWindow);

  void send(store::Message message);
  void on_frame(const proto::Frame& frame);
  // Call it now and then, so that a confirm that never comes does not keep a window shut.
  void nudge();
  // Ends every flight. The sender is of no use after it.
  void connection_lost(const proto::Close& why);
  bool idle() const { return tracks_.empty(); }

 private:
  // One refusal closes a channel and leaves all on it in doubt. So a channel carries one exchange at a time, and
  // retries, which are likely to be refused again, travel apart from first attempts.
  using TrackName = std::pair<std::string, bool>;
  struct Track {
    std::deque<store::Message> waiting;
    std::size_t suspects = 0;  // this many go one at a time, to find which of them the broker refuses
    proto::Channel channel = 0;
  };
  using Tracks = std::map<TrackName, Track>;

  struct Sent {
    store::Message message;
    std::optional<Failure> returned;
  };
  struct Line {
    bool open = false;
    // A RabbitMQ 3 channel that first met a quorum queue while its leader was down nacks for as long as it lives. So
    // one that has nacked is closed when it falls idle, and stays with its track until the broker has answered.
    bool nacked = false, closing = false;
    Tracks::iterator track;
    std::map<std::uint64_t, Sent> sent;  // by tag
    std::uint64_t last_tag = 0;
    std::string return_text;  // of the basic.return whose header comes next
  };

  void advance(Tracks::iterator track);
  bool take_line(Tracks::iterator track);
  void publish(proto::Channel channel, store::Message message);
  void on_confirm(Line& line, const proto::Confirm& confirm);
  void on_returned(Line& line, proto::Bytes header);
  void on_close(Line& line, const proto::Close& close);
  static std::vector<store::Message> take_unsettled(Line& line);

  net::Output& output_;
  std::size_t frame_max_, window_;
  proto::Channel next_channel_, last_channel_;
  Results& results_;
  Tracks tracks_;
  std::unordered_map<proto::Channel, Line> lines_;
  std::vector<proto::Channel> free_;
  std::deque<Tracks::iterator> queued_;  // for a channel
  std::string headers_;
};

}  // namespace tarry::release
