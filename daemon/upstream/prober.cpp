#include "daemon/upstream/prober.hpp"

#include <utility>

#include "proto/table.hpp"

namespace tarry::upstream {
namespace {

using proto::Bytes;
using proto::Method;
using proto::Property;

// Every broker allows nine digits. Anything else is theirs to judge.
std::optional<Bytes> doubtful_expiration(const proto::Properties& properties) {
  const auto text = properties.get(Property::kExpiration);
  const bool plain =
      text && !text->empty() && text->size() <= 9 && text->find_first_not_of("0123456789") == Bytes::npos;
  return plain ? std::nullopt : text;
}

std::optional<Bytes> doubtful_mode(const proto::Properties& properties) {
  const auto mode = properties.get(Property::kDeliveryMode);
  return mode == "\x01" || mode == "\x02" ? std::nullopt : mode;
}

// Routing does run, and on the default exchange a direct reply would be sent even in a transaction. Keys do not
// matter to rights there, so they are left out.
void write_copy_headers(proto::Writer& writer, Bytes exchange, const proto::Properties& properties) {
  if (exchange.empty() || properties.headers().find("CC") == Bytes::npos) return;
  for (proto::Reader reader(properties.headers()); !reader.done();)
    if (const proto::Field field = proto::read_field(reader); field.name == "CC" || field.name == "BCC")
      writer.raw(field.whole);
}

}  // namespace

Question Question::about(Bytes exchange, Bytes routing_key, const proto::Properties& properties) {
  std::string table;
  proto::Writer writer(table);
  proto::write_flag_field(writer, "x-recent-history-no-store", true);
  write_copy_headers(writer, exchange, properties);
  proto::Properties asked;
  asked.set(Property::kHeaders, table);
  if (const auto user = properties.get(Property::kUserId)) asked.set(Property::kUserId, *user);
  if (const auto expiration = doubtful_expiration(properties)) asked.set(Property::kExpiration, *expiration);
  if (const auto mode = doubtful_mode(properties)) asked.set(Property::kDeliveryMode, *mode);
  return {std::string(exchange), std::string(exchange.empty() ? "" : routing_key), asked.encoded()};
}

void Question::write_identity(std::string& out, Bytes exchange, Bytes routing_key,
                              const proto::Properties& properties) {
  proto::Writer writer(out);
  writer.short_text(exchange).short_text(exchange.empty() ? "" : routing_key);
  for (const auto& part :
       {properties.get(Property::kUserId), doubtful_expiration(properties), doubtful_mode(properties)})
    part ? writer.u8(1).short_text(*part) : writer.u8(0);
  write_copy_headers(writer, exchange, properties);
}

bool Prober::can_ask(const Question& question) const {
  return question.properties.size() + proto::kContentHeaderOverhead <= frame_max_;
}

void Prober::ask(Question question, Answer answer) { asked_.push_back({std::move(question), std::move(answer)}); }

void Prober::flush() {
  if (state_ == State::kStale && rounds_.empty()) {
    proto::Close{}.write(output_.buffer(), channel_);
    state_ = State::kClosing;
  }
  const std::size_t end = std::min(asked_.size(), window_);
  if (sent_ >= end || state_ == State::kStale || state_ == State::kClosing) return;
  std::string& out = output_.buffer();
  if (std::exchange(state_, State::kOpen) == State::kClosed) {
    proto::write_channel_open(out, channel_);
    proto::write_method(out, channel_, Method::kTxSelect);
  }
  for (std::size_t round = 0; sent_ < end;) {
    const Question& question = asked_[sent_++].question;
    proto::Publish{question.exchange, question.routing_key}.write(out, channel_);
    proto::write_content(out, channel_, proto::Properties(question.properties), "", frame_max_);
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
    window_ += round;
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
  }
}

void Prober::answer_first(const Verdict& verdict) {
  const Answer answer = std::move(asked_.front().answer);
  asked_.pop_front();
  if (sent_ > 0) --sent_;
  if (suspects_ > 0) --suspects_;
  answer(verdict);
}

}  // namespace tarry::upstream
