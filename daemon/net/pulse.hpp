#pragma once

#include "daemon/net/wire.hpp"
#include "proto/frame.hpp"

namespace tarry::net {

// Heartbeats on one wire. Any byte counts as life, and no time runs against a peer that we have stopped reading.
class Pulse {
 public:
  // Sends a heartbeat if one is needed. Returns whether the peer is alive. `interval_s` 0 means no heartbeats.
  bool beat(Wire& wire, int interval_s, Millis now) {
    constexpr Millis kLastWordsMs = 5000;
    const Wire::Status& status = wire.status();
    const Millis interval_ms = interval_s * Millis{1000};
    if (status.received != received_ || (!status.broken && (!status.reading || !interval_s))) heard_at_ = now;
    if (status.sent != sent_ || wire.unsent() > 0 || !interval_s) spoke_at_ = now;
    // A third, so that the peer hears from us twice an interval although ticks are coarse.
    if (interval_s && now - spoke_at_ >= interval_ms / 3) {
      wire.buffer().append(proto::kHeartbeatFrame);
      wire.flush();
      spoke_at_ = now;
    }
    received_ = status.received;
    sent_ = status.sent;
    return now - heard_at_ <= (status.broken ? kLastWordsMs : 2 * interval_ms + interval_ms / 4);
  }

 private:
  std::uint64_t received_ = -1, sent_ = -1;
  Millis heard_at_ = 0, spoke_at_ = 0;
};

}  // namespace tarry::net
