#include "daemon/rights/prober.hpp"

#include <utility>

namespace tarry::rights {

using proto::Method;

bool Prober::can_ask(const Question& question) const {
  return question.properties.size() + proto::kContentHeaderOverhead <= frame_max_;
}

void Prober::ask(Question question, Answer answer) { asked_.push_back({std::move(question), std::move(answer)}); }

void Prober::open() {
  if (state_ != State::kClosed) return;
  state_ = State::kOpen;
  proto::write_channel_open(output_.buffer(), channel_);
  proto::write_method(output_.buffer(), channel_, Method::kTxSelect);
}

void Prober::refuse_all(const proto::Close& why) {
  while (!idle()) answer_first(why);
}

void Prober::flush() {
  if (state_ == State::kStale && rounds_.empty()) {
    proto::Close{}.write(output_.buffer(), channel_);
    state_ = State::kClosing;
  }
  const std::size_t end = std::min(asked_.size(), window_);
  if (sent_ >= end || state_ == State::kStale || state_ == State::kClosing) return;
  std::string& out = output_.buffer();
  open();
  for (std::size_t round = 0; sent_ < end;) {
    asked_[sent_++].question.write(out, channel_, frame_max_);
    ++round;
    if (sent_ > suspects_ && sent_ < end) continue;
    proto::write_method(out, channel_, Method::kTxRollback);
    rounds_.push_back(std::exchange(round, 0));
  }
}

void Prober::renew() {
  if (state_ == State::kOpen) state_ = State::kStale;
  flush();
}

void Prober::on_frame(const proto::Frame& frame) {
  if (frame.method == Method::kTxRollbackOk && !rounds_.empty()) {
    const std::size_t round = rounds_.front();
    rounds_.pop_front();
    window_ = std::min(window_ + round, kMostInFlight);
    for (std::size_t i = 0; i < round; ++i) answer_first(std::nullopt);
  } else if (frame.method == Method::kChannelClose) {
    proto::write_method(output_.buffer(), channel_, Method::kChannelCloseOk);
    if (state_ != State::kClosing) state_ = State::kClosed;
    const std::size_t round = rounds_.empty() ? 0 : rounds_.front();
    rounds_.clear();
    sent_ = 0;
    window_ = 1;
    suspects_ = std::max(suspects_, round);
    if (round == 1) answer_first(proto::Close::read(frame.payload));
  } else if (frame.method == Method::kChannelCloseOk) {
    state_ = State::kClosed;
  } else if (frame.method == Method::kChannelOpenOk) {
    has_been_open_ = true;
  }
}

void Prober::answer_first(const Verdict& verdict) {
  const Answer answer = std::move(asked_.front().answer);
  asked_.pop_front();
  if (sent_ > 0) --sent_;
  if (suspects_ > 0) --suspects_;
  answer(verdict);
}

}  // namespace tarry::rights
