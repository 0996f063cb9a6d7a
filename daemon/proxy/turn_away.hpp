#pragma once

#include "daemon/net/output.hpp"
#include "proto/methods.hpp"

namespace tarry::proxy {

// Plays a broker's part in the handshake as far as connection.open, where clients expect to hear of a limit.
class TurnAway {
 public:
  TurnAway(net::Output& client, proto::Close why) : client_(client), why_(std::move(why)) {
    proto::Start{"", "PLAIN AMQPLAIN", "en_US"}.write(client_.buffer());
  }

  std::size_t consume(proto::Bytes bytes) {
    constexpr proto::Tune kTune{2047, 128 << 10, 0};
    proto::Bytes rest = bytes;
    try {
      while (const auto frame = proto::read_frame(rest, kTune.frame_max)) {
        rest.remove_prefix(frame->whole.size());
        if (frame->method == proto::Method::kStartOk && ++step_ == 1)
          kTune.write(client_.buffer(), proto::Method::kTune);
        if (frame->method == proto::Method::kOpen && ++step_ == 2) why_.write(client_.buffer(), 0);
        finished_ |= frame->method == proto::Method::kCloseOk || step_ > 2;
      }
    } catch (const proto::Malformed&) {
      finished_ = true;
    }
    return bytes.size() - rest.size();
  }

  bool finished() const { return finished_; }

 private:
  net::Output& client_;
  proto::Close why_;
  int step_ = 0;
  bool finished_ = false;
};

}  // namespace tarry::proxy
