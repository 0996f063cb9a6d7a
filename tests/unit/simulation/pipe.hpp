// A connection in memory: a net::Wire at tarry's end, and whole frames at the peer's.
#pragma once

#include <deque>
#include <utility>

#include "daemon/net/wire.hpp"
#include "proto/content.hpp"
#include "proto/methods.hpp"
#include "tests/unit/simulation/dice.hpp"

namespace tarry::simulation {

inline std::size_t move_bytes(std::string& from, std::string& to, std::size_t most = std::string::npos) {
  const std::size_t size = std::min(most, from.size());
  to.append(from, 0, size);
  from.erase(0, size);
  return size;
}

struct Pipe {
  std::size_t capacity = 1 << 20;  // of to_peer
  std::string unsent, to_peer, peers_rest;
  std::string to_tarry, tarrys_rest;
  bool tarry_gone = false, peer_gone = false;
  net::Wire::Status status;
  net::Wire::Handler handler;

  std::size_t flush() {
    status.broken |= peer_gone && !unsent.empty();
    if (peer_gone) to_peer.clear();
    const std::size_t size = move_bytes(unsent, to_peer, peer_gone ? unsent.size() : capacity - to_peer.size());
    status.sent += size;
    return size;
  }

  std::size_t offer() {
    const std::string bytes = tarrys_rest;  // freed at once, so that ASan sees any view that is kept
    const std::size_t consumed = bytes.empty() ? 0 : handler.consume(bytes);
    tarrys_rest.erase(0, consumed);
    return consumed;
  }

  // What the event loop does when tarry's socket is ready.
  void serve_tarry(std::size_t most) {
    if (tarry_gone || !handler.settle) return;
    const bool readable = status.reading && !status.ended && (peer_gone || !to_tarry.empty());
    if (readable) {
      status.ended = to_tarry.empty();
      status.received += move_bytes(to_tarry, tarrys_rest, most);
      if (!status.ended) offer();
    }
    if (flush() > 0 || readable) handler.settle();
  }

  void serve_peer(std::size_t most, std::size_t frame_max, const auto& on_frame) {
    move_bytes(to_peer, peers_rest, most);
    proto::Bytes rest = peers_rest;
    while (const auto frame = peer_gone ? std::nullopt : proto::read_frame(rest, frame_max)) {
      rest.remove_prefix(frame->whole.size());
      if (frame->type != proto::FrameType::kHeartbeat) on_frame(*frame);
    }
    peers_rest.erase(0, peers_rest.size() - rest.size());
  }
};

class PipeWire : public net::Wire {
 public:
  explicit PipeWire(std::shared_ptr<Pipe> pipe) : pipe_(std::move(pipe)) {}
  ~PipeWire() override {
    move_bytes(pipe_->unsent, pipe_->to_peer);
    pipe_->tarry_gone = true;
  }

  std::string& buffer() override { return pipe_->unsent; }
  std::size_t unsent() const override { return pipe_->unsent.size(); }
  void attach(Handler handler) override { pipe_->handler = std::move(handler); }
  void set_reading(bool reading) override { pipe_->status.reading = reading; }
  std::size_t offer_again() override { return pipe_->offer(); }
  void flush() override { pipe_->flush(); }
  const Status& status() const override { return pipe_->status; }

 private:
  std::shared_ptr<Pipe> pipe_;
};

// A method with its content, if it has any.
struct Command {
  proto::Method method = proto::Method::kNone;
  std::string arguments, properties, body;
};

// Joins one channel's frames as strictly as RabbitMQ does.
class Assembler {
 public:
  std::optional<Command> take(const proto::Frame& frame) {
    using enum proto::Method;
    using proto::FrameType;
    expect(frame.type == due_, "a frame is out of place in a message", frame.channel);
    if (due_ == FrameType::kMethod) {
      command_ = {frame.method, std::string(frame.payload)};
      if (frame.method != kPublish && frame.method != kDeliver && frame.method != kReturn) return command_;
      due_ = FrameType::kHeader;
      return std::nullopt;
    }
    if (due_ == FrameType::kHeader) {
      const auto header = proto::ContentHeader::read(frame.payload);
      command_.properties = header.properties;
      body_size_ = header.body_size;
    } else {
      command_.body += frame.payload;
    }
    expect(command_.body.size() <= body_size_, "a body is longer than its header said");
    due_ = command_.body.size() < body_size_ ? FrameType::kBody : FrameType::kMethod;
    return due_ == FrameType::kMethod ? std::optional(command_) : std::nullopt;
  }

 private:
  proto::FrameType due_ = proto::FrameType::kMethod;
  Command command_;
  std::uint64_t body_size_ = 0;
};

// Sends the first of a channel's frames, so that those of different channels interleave.
inline void send_one_frame(std::string& frames, Pipe& pipe) {
  if (!frames.empty()) move_bytes(frames, pipe.to_tarry, proto::read_frame(frames, frames.size())->whole.size());
}

}  // namespace tarry::simulation
