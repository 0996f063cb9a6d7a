// One client's connection through tarry, from the broker's connection.start to the end. It has no sockets and no
// clock: its driver feeds it bytes and events, calls settle after each, and then asks what it wants.
#pragma once

#include "daemon/proxy/outlet.hpp"
#include "daemon/proxy/relay.hpp"

namespace tarry::proxy {

class Session {
 public:
  Session(net::Peer peer, net::Output& client, net::Output& broker, Shared& shared, Host& host, Millis now);

  // These two return how many bytes they have consumed. The rest must be offered again.
  std::size_t from_client(proto::Bytes bytes);
  std::size_t from_broker(proto::Bytes bytes);
  void on_stored(bool ok);
  void client_gone();
  void broker_gone(const std::string& why);
  // Finishes what is under way, for a while, and then closes both sides.
  void close(proto::Close why);
  void tick(Millis now);
  void settle();

  // A whole frame of the client's is waiting: offer it again after every event.
  bool stalled() const { return stalled_ && phase_ == Phase::kServing; }
  bool blocked() const { return blocked_; }
  bool is_still(const std::string& vhost) const { return !relay_ || login_.vhost() != vhost || relay_->is_still(); }
  bool wants_client() const;
  bool wants_broker() const;
  bool logged_in() const { return login_.done(); }
  bool finished() const { return phase_ == Phase::kFinished; }
  int heartbeat_s() const { return login_.tune().heartbeat_s; }

 private:
  enum class Phase : std::uint8_t {
    kServing,
    kDraining,  // the client is no longer listened to; what it has sent is being finished
    kClosing,   // it has been told why, and its close-ok is awaited
    kFinished,
  };

  std::optional<std::size_t> take_from_client(const proto::Frame& frame, proto::Bytes following);
  bool connection_frame_from_client(const proto::Frame& frame);
  void take_from_broker(const proto::Frame& frame);
  void refuse(proto::Close why, Reason reason);
  void drain(std::optional<proto::Close> why, Millis patience_ms);
  void end_draining();
  void tell_of_blocking();
  bool needs_answer() const;
  bool may_buffer_for_client() const;
  bool must_read_ahead() const;

  Outlet client_, broker_;
  Shared& shared_;
  Host& host_;
  Login login_;
  std::int64_t buffered_bytes_ = 0, unsent_bytes_ = 0;  // each has max_client_buffer to itself
  Charge unsent_{unsent_bytes_, shared_.buffered_bytes, 0};
  std::size_t unsent_after_broker_ = 0;  // when the broker was last read
  std::size_t unconsumed_ = 0;           // of what the client has sent
  std::optional<Relay> relay_;
  Phase phase_ = Phase::kServing;
  std::optional<proto::Close> why_;  // nothing: the client is not told
  Millis now_, deadline_ = 0;
  bool stalled_ = false, client_closed_ = false, client_garbled_ = false, broker_open_ = true;
  bool blocked_ = false, broker_blocks_ = false;
};

}  // namespace tarry::proxy
