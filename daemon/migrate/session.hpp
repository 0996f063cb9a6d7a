// An AMQP connection to one vhost, for the steps that the management API is too slow for. Calls block, and throw.
#pragma once

#include "daemon/migrate/topology.hpp"
#include "daemon/net/loop.hpp"
#include "daemon/upstream/link.hpp"

namespace tarry::migrate {

// The broker closed the channel. The session can still be used.
struct Refused : std::runtime_error {
  explicit Refused(const proto::Close& close) : std::runtime_error("the broker said " + close.text), code(close.code) {}
  proto::Reply code;
};

class Session : upstream::Link::Owner {
 public:
  // It goes to tarry's upstream, but as this user.
  Session(const config::Settings& settings, const std::string& user, const std::string& password, std::string vhost);

  struct Depth {
    std::int64_t ready, consumers;
  };
  Depth depth(const std::string& queue);

  // These send the delete and the declare in one write, so that the gap is short and a kill cannot fall into it.
  // The new exchange is also bound to its stand-in with these keys.
  void replace_exchange(const json::value& exchange, const std::string& stand_in, const std::vector<std::string>& keys);
  // The broker refuses if a classic queue is not empty. For a quorum queue it has no such check.
  void replace_queue(const json::value& queue);

  // Publishes about as many messages as the queue has now to the exchange, each with its routing key and properties.
  // A message leaves the queue once its copy is confirmed. `progress` hears how many have, and how many there were.
  void pour(const std::string& queue, const std::string& exchange, bool may_impersonate,
            const std::function<void(std::int64_t, std::int64_t)>& progress);

 private:
  using Handler = std::function<void(const proto::Frame&)>;

  void on_up() override {}
  void on_frame(const proto::Frame& frame) override;
  void on_quiet() override {}
  void on_down(const proto::Close& why) override { lost_ = why.text; }

  std::string& out() { return link_.wire().buffer(); }
  // Each operation has a channel of its own. Closing it waits until the broker has done all that was sent on it.
  void open_channel(Handler handler = {});
  void close_channel();
  void wait_until(const std::function<bool()>& done);

  net::TlsContext tls_;
  net::Loop loop_;
  upstream::Account account_;
  upstream::Link link_;
  Handler handler_;
  bool channel_open_ = false;
  Millis heard_at_ = 0;
  std::optional<proto::Close> refusal_;
  std::optional<std::string> lost_;
};

}  // namespace tarry::migrate
