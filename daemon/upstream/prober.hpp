// Asks the broker whether a publish would be allowed, without delivering anything: an empty publish inside a
// transaction that is rolled back. A refusal comes with the broker's own code and text.
#pragma once

#include <deque>
#include <functional>

#include "daemon/net/output.hpp"
#include "proto/content.hpp"
#include "proto/methods.hpp"

namespace tarry::upstream {

// The parts of a publish that the broker's verdict depends on.
struct Question {
  std::string exchange, routing_key, properties;

  static Question about(proto::Bytes exchange, proto::Bytes routing_key, const proto::Properties& properties);
  // Appends bytes that are the same for two publishes only if the verdict is.
  static void write_identity(std::string& out, proto::Bytes exchange, proto::Bytes routing_key,
                             const proto::Properties& properties);
};

// Nothing means yes.
using Verdict = std::optional<proto::Close>;
using Answer = std::function<void(const Verdict&)>;

class Prober {
 public:
  Prober(net::Output& output, proto::Channel channel, std::size_t frame_max)
      : output_(output), channel_(channel), frame_max_(frame_max) {}

  // Whether it fits one frame. It can be a little larger than the publish that it is about.
  bool can_ask(const Question& question) const;
  void ask(Question question, Answer answer);
  // Sends what has been asked.
  void flush();
  // The broker remembers rights for each channel, so this closes ours as soon as it is free.
  void renew();
  void on_frame(const proto::Frame& frame);

  struct Asked {
    Question question;
    Answer answer;
  };
  // For when the connection is gone.
  std::deque<Asked> take_unanswered() { return std::move(asked_); }
  bool idle() const { return asked_.empty(); }

 private:
  enum class State : std::uint8_t { kClosed, kOpen, kStale, kClosing };

  void answer_first(const Verdict& verdict);

  net::Output& output_;
  proto::Channel channel_;
  std::size_t frame_max_;
  State state_ = State::kClosed;
  std::deque<Asked> asked_;
  std::deque<std::size_t> rounds_;  // how many of asked_ each rollback in flight stands for
  std::size_t sent_ = 0;
  // How many may be in flight. All behind a refusal must be asked again, so one shrinks it, and each yes widens it.
  std::size_t window_ = SIZE_MAX / 2;
  std::size_t suspects_ = 0;  // these are asked one to a round, to find which was refused
};

}  // namespace tarry::upstream
