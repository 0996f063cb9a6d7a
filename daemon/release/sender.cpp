#include "daemon/release/sender.hpp"

#include <algorithm>
#include <utility>

#include "daemon/intake/headers.hpp"
#include "proto/content.hpp"

namespace tarry::release {
namespace {

using proto::Bytes;
using proto::Method;
using store::Message;

constexpr proto::Channel kMostChannels = 512;

// The broker returns a mandatory direct reply even when it has delivered it.
bool is_direct_reply(const Message& message) {
  return message.target_exchange().empty() && message.target_routing_key().starts_with("amq.rabbitmq.reply-to.");
}

// Whether the broker would refuse any message to this exchange alike.
bool refuses_all(const proto::Close& close) {
  return close.code == proto::Reply::kNotFound ||
         (close.code == proto::Reply::kAccessRefused && close.text.find("access to topic") == std::string::npos);
}

Failure refusal(Failure::Kind kind, const proto::Close& close) {
  return {kind, std::to_string(static_cast<int>(close.code)) + " " + close.text};
}

}  // namespace

Sender::Sender(net::Output& output, const proto::Tune& tune, proto::Channel first_channel, Results& results,
               std::size_t window)
    : output_(output),
      frame_max_(tune.frame_max),
      window_(window),
      next_channel_(first_channel),
      last_channel_(std::min(tune.channel_max, kMostChannels)),
      results_(results) {}

void Sender::send(Message message) {
  const auto [track, fresh] = tracks_.try_emplace({message.target_exchange(), message.failures.attempts > 0});
  track->second.waiting.push_back(std::move(message));
  if (fresh && !take_line(track)) queued_.push_back(track);
  // A channel must fall idle to be handed on to a track that waits for one, and so must a backlog to be taken away.
  if (track->second.channel && (fresh || (queued_.empty() && track->second.waiting.size() == 1))) advance(track);
}

void Sender::nudge() {
  for (auto& [channel, line] : lines_)
    if (!line.sent.empty() && queued_.empty()) advance(line.track);
}

bool Sender::take_line(Tracks::iterator track) {
  if (free_.empty() && next_channel_ <= last_channel_) free_.push_back(next_channel_++);
  if (free_.empty()) return false;
  track->second.channel = free_.back();
  lines_[free_.back()].track = track;
  free_.pop_back();
  return true;
}

void Sender::advance(Tracks::iterator entry) {
  for (;;) {
    Track& track = entry->second;
    const Line& line = lines_[track.channel];
    if (line.closing) return;
    while (!track.waiting.empty() && line.sent.size() < (track.suspects ? 1 : window_)) {
      publish(track.channel, std::move(track.waiting.front()));
      track.waiting.pop_front();
    }
    if (!line.sent.empty()) return;
    free_.push_back(track.channel);
    tracks_.erase(entry);
    if (queued_.empty()) return;
    entry = queued_.front();
    queued_.pop_front();
    take_line(entry);
  }
}

void Sender::publish(proto::Channel channel, Message message) {
  Line& line = lines_[channel];
  std::string& out = output_.buffer();
  if (!std::exchange(line.open, true)) {
    proto::write_channel_open(out, channel);
    proto::write_confirm_select(out, channel);
  }
  const std::size_t start = out.size();
  try {
    proto::Properties properties(message.properties);
    headers_.clear();
    proto::Writer writer(headers_);
    // Only a message that was parked as it came can still have an id of another hold.
    const bool has_id = properties.headers().find(intake::kId) != Bytes::npos;
    writer.raw(has_id ? intake::released_headers(properties.headers(), {}) : properties.headers());
    proto::write_text_field(writer, intake::kId, message.id.text());
    properties.set(proto::Property::kHeaders, headers_);
    proto::Publish{message.target_exchange(), message.target_routing_key(), !is_direct_reply(message)}.write(out,
                                                                                                             channel);
    proto::write_content(out, channel, properties, message.body, frame_max_);
    line.sent.emplace_hint(line.sent.end(), ++line.last_tag, Sent{std::move(message)});
  } catch (const proto::Malformed& error) {
    out.resize(start);
    results_.failed(message, {Failure::Kind::kUnreadable, std::string("cannot be sent: ") + error.what()});
  }
}

void Sender::on_frame(const proto::Frame& frame) {
  const auto found = lines_.find(frame.channel);
  if (found == lines_.end()) return;
  Line& line = found->second;
  const bool was_in_use = !line.sent.empty() || line.closing;
  if (frame.method == Method::kAck || frame.method == Method::kNack) {
    on_confirm(line, proto::Confirm::read(frame));
  } else if (frame.method == Method::kReturn) {
    proto::Reader reader(frame.payload);
    line.return_text = std::to_string(reader.u16());
    line.return_text.append(" ").append(reader.short_text());
  } else if (frame.type == proto::FrameType::kHeader) {
    on_returned(line, frame.payload);
  } else if (frame.method == Method::kChannelClose) {
    proto::write_method(output_.buffer(), frame.channel, Method::kChannelCloseOk);
    on_close(line, proto::Close::read(frame.payload));
  } else if (frame.method == Method::kChannelCloseOk) {
    line.open = line.closing = false;
    line.last_tag = 0;
  }
  if (!was_in_use || line.closing) return;
  if (!line.sent.empty()) {
    // Those that later ones have overtaken may be stuck, and are not waited for.
    if (!line.sent.contains(line.last_tag) && queued_.empty()) advance(line.track);
    return;
  }
  if (std::exchange(line.nacked, false) && line.open) {
    line.closing = true;
    return proto::Close{}.write(output_.buffer(), frame.channel);
  }

  auto track = line.track;
  if (track->second.suspects > 0) --track->second.suspects;
  const auto& [exchange, retries] = track->first;
  if (!retries && !track->second.suspects && track->second.waiting.size() > window_)
    results_.take_backlog(exchange, track->second.waiting);
  if (!queued_.empty() && !track->second.waiting.empty()) {
    free_.push_back(std::exchange(track->second.channel, 0));
    queued_.push_back(std::exchange(track, queued_.front()));
    queued_.pop_front();
    take_line(track);
  }
  advance(track);
}

void Sender::on_confirm(Line& line, const proto::Confirm& confirm) {
  line.nacked |= !confirm.ok;
  const auto end = line.sent.upper_bound(confirm.tag);
  for (auto entry = confirm.multiple ? line.sent.begin() : line.sent.lower_bound(confirm.tag); entry != end;
       entry = line.sent.erase(entry)) {
    const Sent& sent = entry->second;
    const Message& message = sent.message;
    if (sent.returned)
      results_.failed(message, *sent.returned);
    else if (confirm.ok)
      results_.delivered(message);
    else
      results_.failed(message, {Failure::Kind::kNacked, "nacked by the broker: a queue is full or unavailable"});
  }
}

// A return comes before its ack and has no number, so it is known by its id.
void Sender::on_returned(Line& line, Bytes header) {
  const proto::Properties properties(proto::ContentHeader::read(header).properties);
  const auto field = proto::find_field(properties.headers(), intake::kId);
  const auto id = store::Id::parse(field ? field->bytes : "");
  const auto sent = std::ranges::find_if(line.sent, [&](const auto& one) { return one.second.message.id == id; });
  // Its ack would pass for a delivery, so nothing on this connection can be trusted.
  if (sent == line.sent.end()) throw proto::Malformed("the broker returned a message that is not in flight");
  sent->second.returned = {Failure::Kind::kUnroutable,
                           line.return_text + ": unroutable, no queue is bound for its routing key"};
}

void Sender::on_close(Line& line, const proto::Close& close) {
  std::vector<Message> in_doubt = take_unsettled(line);
  line.open = false;
  line.last_tag = 0;
  if (in_doubt.size() == 1 || refuses_all(close)) {
    for (const Message& message : in_doubt) results_.failed(message, refusal(Failure::Kind::kRefused, close));
  } else if (!in_doubt.empty()) {
    Track& track = line.track->second;
    track.suspects += in_doubt.size() + 1;  // one is counted off as the channel falls idle now
    track.waiting.insert(track.waiting.begin(), std::move_iterator(in_doubt.begin()),
                         std::move_iterator(in_doubt.end()));
  }
}

std::vector<Message> Sender::take_unsettled(Line& line) {
  std::vector<Message> unsettled;
  for (auto& [tag, sent] : std::exchange(line.sent, {})) unsettled.push_back(std::move(sent.message));
  return unsettled;
}

void Sender::connection_lost(const proto::Close& why) {
  // Any other code may be a message's doing. All in flight fail, and are then retried one at a time.
  const bool blameless = why.code == proto::Reply::kConnectionForced || why.code == proto::Reply::kSuccess;
  for (auto& [channel, line] : lines_)
    for (const Message& message : take_unsettled(line))
      blameless ? results_.given_back(message)
                : results_.failed(message, refusal(Failure::Kind::kBrokeConnection, why));
  for (const auto& [name, track] : tracks_)
    for (const Message& message : track.waiting) results_.given_back(message);
  tracks_.clear();
}

}  // namespace tarry::release
