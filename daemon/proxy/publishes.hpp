// A client's publishes, from their first frame: passed on, or kept, checked with the broker and handed to the store.
#pragma once

#include "daemon/lazy_deque.hpp"
#include "daemon/proxy/closes.hpp"
#include "daemon/proxy/commits.hpp"

namespace tarry::proxy {

// Thrown when a client breaks the protocol.
struct Violation {
  proto::Close close;
};

class Publishes {
 public:
  Publishes(const Login& login, Channels& channels, net::Output& client, net::Output& broker, Shared& shared,
            Host& host, std::int64_t& buffered_bytes)
      : login_(login),
        channels_(channels),
        broker_(broker),
        shared_(shared),
        host_(host),
        buffered_bytes_(buffered_bytes),
        permits_(login, broker, shared, host),
        commits_(channels, client, broker, host),
        closes_(channels, client, broker) {}

  // Takes a publish's method and header frames. Returns false, having done nothing, if they must wait.
  bool begin(Channel& channel, const proto::Frame& method, const proto::Frame& header, bool copy_method);
  void body(Channel& channel, const proto::Frame& frame);
  // Closes the channel once all before is done.
  void refuse(proto::Channel number, proto::Bytes exchange, Refusal refusal);
  // Returns false if it must wait.
  bool commit_transaction(Channel& channel);

  // Asks the broker, on behalf of the frame that waits on this channel. Nothing until it has answered.
  std::shared_ptr<const Permit> ask_before_request(Channel& channel, rights::Question question);
  // For the flags of a declare. Returns false until the broker has answered.
  bool make_passive_if_exists(Channel& channel, rights::Question question, std::uint8_t& flags);

  // Moves on the publishes that the broker has answered for.
  void advance();
  // And sends questions, batches and closes.
  void flush();
  void tick(Millis now, Permits::Hindrances hindrances);
  // For an ack, nack or reject. Returns false if it must wait.
  bool pass_ack(const proto::Frame& frame);
  // Has the session run again when the list of delayed exchanges has been read or written.
  void wait_for_exchanges();
  // Ends the connection, since something that it waits for has not come in time.
  void give_up(proto::Bytes why);
  // Drops those that the broker has not answered for. They have not been confirmed.
  void abandon_unchecked();

  // Whether a frame may go to the broker without overtaking an earlier one.
  bool may_pass() const { return all_checked() && !commits_.holds_frames(); }
  bool all_checked() const { return unchecked_.empty() && !broken_; }
  bool all_stored() const { return unchecked_.empty() && commits_.empty(); }
  // A held publish is waiting for the gate to open.
  bool blocked() const { return blocked_; }
  // A refusal that must end the whole connection.
  const std::optional<proto::Close>& broken() const { return broken_; }
  Permits& permits() { return permits_; }
  const Permits& permits() const { return permits_; }
  Commits& commits() { return commits_; }
  Closes& closes() { return closes_; }

 private:
  bool begin_held(Channel& channel, proto::Channel number, intake::Hold& hold, const proto::ContentHeader& header);
  void refuse_if_ambiguous(const proto::Publish& publish, intake::Decision& decision);
  bool add_reply_address(Channel& channel, proto::Channel number, intake::Decision& decision);
  bool must_wait(bool cancels);
  void finish(Channel& channel);
  void accept(Held& held);
  void close_refused(const Held& held);
  void report(const Refusal& refusal, proto::Bytes exchange);

  const Login& login_;
  Channels& channels_;
  net::Output& broker_;
  Shared& shared_;
  Host& host_;
  std::int64_t& buffered_bytes_;
  Permits permits_;
  Commits commits_;
  Closes closes_;
  LazyDeque<Held> unchecked_;
  std::size_t unchecked_bytes_ = 0;
  std::shared_ptr<const store::Lane> last_lane_;
  std::shared_ptr<storage::DelayedExchanges::Waiter> exchanges_waiter_;
  std::optional<proto::Close> broken_;
  Millis now_ = 0;
  bool blocked_ = false;
};

}  // namespace tarry::proxy
