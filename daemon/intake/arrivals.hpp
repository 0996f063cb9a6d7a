// When a message that has waited in an inlet arrived there.
//
// The broker can stamp each publish with its time. But a stamp may be a copy from an earlier hop, unless the broker
// overwrites it. So tarry sends an unroutable message with a false stamp, which comes back and shows both that and the
// broker's clock. It uses a connection of its own: an alarm blocks one that publishes, and reading must go on.
#pragma once

#include "daemon/upstream/link.hpp"
#include "store/clock.hpp"

namespace tarry::intake {

// By the broker's clock, and never too early. Nothing if the headers do not prove a time.
std::optional<Millis> stamped_arrival(proto::Bytes properties);

class Arrivals : upstream::Link::Owner {
 public:
  Arrivals(upstream::Account& account, std::string vhost, store::Clock clock, Millis now)
      : account_(account), vhost_(std::move(vhost)), clock_(std::move(clock)), now_(now) {}

  // Messages are waiting, so their stamps matter. Tests the broker, unless that has been done.
  void prepare();
  bool testing() const { return link_ && !answered_; }
  void tick(Millis now);
  // By our clock. It is the present unless an earlier time is proven.
  std::int64_t time_us(proto::Bytes properties) const;

 private:
  void on_up() override;
  void on_frame(const proto::Frame& frame) override;
  void on_quiet() override {}
  void on_down(const proto::Close&) override { answered_ = true; }

  upstream::Account& account_;
  std::string vhost_;
  store::Clock clock_;
  Millis now_;
  std::optional<upstream::Link> link_;
  std::optional<Millis> tested_at_;
  Millis trusted_until_ = 0;
  Millis ahead_ms_ = 0;  // at most how far our clock is ahead of the broker's
  bool answered_ = false;
};

}  // namespace tarry::intake
