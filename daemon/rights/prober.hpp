// Asks the broker whether a publish would be allowed, without delivering anything: an empty publish inside a
// transaction that is rolled back. A refusal comes with the broker's own code and text.
#pragma once

#include "daemon/lazy_deque.hpp"
#include "daemon/net/output.hpp"
#include "daemon/rights/question.hpp"

namespace tarry::rights {

class Prober {
 public:
  // A newer broker allows a transaction 10,000 publishes.
  static constexpr std::size_t kMostInFlight = 4096;

  Prober(net::Output& output, proto::Channel channel, std::size_t frame_max)
      : output_(output), channel_(channel), frame_max_(frame_max) {}

  // Whether it fits one frame. It can be a little larger than the publish that it is about.
  bool can_ask(const Question& question) const;
  void ask(Question question, Answer answer);
  // Whether flush would open the channel, as it must at first and after each refusal.
  bool needs_channel() const { return state_ == State::kClosed && !idle(); }
  void open();
  // Sends what has been asked.
  void flush();
  // The broker remembers rights for each channel, so this closes ours as soon as it is free.
  void renew();
  void on_frame(const proto::Frame& frame);
  // Only while it needs a channel, and so has sent nothing.
  void refuse_all(const proto::Close& why);

  bool has_been_open() const { return has_been_open_; }
  bool idle() const { return asked_.empty(); }

 private:
  enum class State : std::uint8_t { kClosed, kOpen, kStale, kClosing };
  struct Asked {
    Question question;
    Answer answer;
  };

  void answer_first(const Verdict& verdict);

  net::Output& output_;
  proto::Channel channel_;
  std::size_t frame_max_;
  State state_ = State::kClosed;
  bool has_been_open_ = false;
  LazyDeque<Asked> asked_;
  LazyDeque<std::size_t> rounds_;  // how many of asked_ each rollback in flight stands for
  std::size_t sent_ = 0;
  // How many may be in flight. All behind a refusal must be asked again, so one shrinks it, and each yes widens it.
  std::size_t window_ = kMostInFlight;
  std::size_t suspects_ = 0;  // these are asked one to a round, to find which was refused
};

}  // namespace tarry::rights
