#include "daemon/release/sender.hpp"

#include <algorithm>

#include "daemon/intake/headers.hpp"
#include "daemon/invariant.hpp"
#include "daemon/upstream/replies.hpp"
#include "proto/content.hpp"

namespace tarry::release {
namespace {

using proto::Bytes;
using proto::Method;
using store::Message;

constexpr Millis kKeepIdleChannelMs = 10'000;

// The broker returns a mandatory direct reply even when it has delivered it.
bool is_direct_reply(const Message& message) {
  return message.target_exchange().empty() && message.target_routing_key().starts_with("amq.rabbitmq.reply-to.");
}

// Whether the broker would refuse any message to this exchange alike.
bool refuses_exchange(const proto::Close& close) {
  return close.code == proto::Reply::kNotFound ||
         (close.code == proto::Reply::kAccessRefused && !upstream::refuses_routing_key(close));
}

}  // namespace

Sender::Sender(net::Output& output, const proto::Tune& tune, Millis now, Millis wary_until)
    : output_(output), tune_(tune), now_(now), wary_until_(wary_until), channels_(1), free_{&channels_.front()} {
  channels_.front().number = 1;
  open(channels_.front());
}

Seat& Sender::take_channel(User& user) {
  require(has_free_channel(), "a channel is taken only when one is free");
  if (free_.empty()) {
    free_.push_back(&channels_.emplace_back());
    channels_.back().number = static_cast<proto::Channel>(channels_.size());
  }
  Channel& channel = *free_.back();
  free_.pop_back();
  return channel.seats.emplace_back(Seat{user, channel});
}

// One channel is filled before the next, so that stuck users spoil few.
bool Sender::can_share() {
  for (std::size_t tried = 0; tried < channels_.size(); ++tried) {
    if (channels_[last_shared_].takes_another_user(now_)) return true;
    last_shared_ = (last_shared_ + 1) % channels_.size();
  }
  return false;
}

Seat& Sender::share_channel(User& user) {
  require(can_share(), "a channel is shared only when it has room");
  Channel& channel = channels_[last_shared_];
  channel.common = true;
  return channel.seats.emplace_back(Seat{user, channel});
}

void Sender::leave(Seat& seat) {
  seat.left = true;
  drop_left_seats(seat.channel);
}

void Sender::drop_left_seats(Channel& channel) {
  const auto dropped = channel.seats.remove_if([](const Seat& seat) { return seat.left && seat.unconfirmed == 0; });
  if (dropped == 0 || !channel.seats.empty()) return;
  channel.common = false;
  free_.push_back(&channel);
}

void Sender::open(Channel& channel) {
  channel.state = Channel::State::kOpening;
  channel.nacked = false;
  channel.last_tag = channel.routed_tag = 0;
  channel.selected_at_tags.clear();
  channel.opened_at = channel.moved_at = now_;
  for (Seat& seat : channel.seats) seat.last_tag = seat.highest_confirmed = 0;
  proto::write_channel_open(output_.buffer(), channel.number);
  select_confirms(channel);
}

void Sender::select_confirms(Channel& channel) {
  proto::write_confirm_select(output_.buffer(), channel.number);
  channel.selected_at_tags.push_back(channel.last_tag);
}

void Sender::close(Channel& channel) {
  channel.state = Channel::State::kClosing;
  proto::Close{}.write(output_.buffer(), channel.number);
}

void Sender::publish(Seat& seat, Message message) {
  Channel& channel = seat.channel;
  const proto::Channel number = channel.number;
  require(!seat.left && seat.usable(now_), "a user publishes only in its turn");
  if (channel.state == Channel::State::kClosed) open(channel);
  std::string& out = output_.buffer();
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
                                                                                                             number);
    proto::write_content(out, number, properties, message.body, tune_.frame_max);
  } catch (const proto::Malformed& error) {
    out.resize(start);
    return seat.user.failed(message, {Failure::Kind::kUnreadable, std::string("cannot be sent: ") + error.what()});
  }
  std::string().swap(message.body);
  std::string().swap(message.properties);
  last_published_ = number;
  if (channel.sent.empty()) note_movement(channel);
  channel.sent.emplace_hint(channel.sent.end(), ++channel.last_tag, Channel::Sent{std::move(message), &seat, now_});
  channel.published_at = now_;
  channel.quiet_ticks = 0;
  seat.last_tag = channel.last_tag;
  ++seat.unconfirmed;
  if (now_ < wary_until_ || channel.common) select_confirms(channel);
}

std::size_t Sender::open_channels() const {
  return std::ranges::count(channels_, Channel::State::kOpen, &Channel::state);
}

bool Sender::has_reserve() const {
  return std::ranges::any_of(channels_, [](const Channel& channel) { return channel.common && channel.harmless(); });
}

bool Sender::hopeless() const {
  return !idle() &&
         std::ranges::all_of(channels_, [&](const Channel& one) { return one.seats.empty() || one.hopeless(now_); });
}

void Sender::note_movement(Channel& channel) {
  channel.moved_at = now_;
  channel.quiet_ticks = 0;
  silent_ -= std::exchange(channel.silent, false);
}

void Sender::tick(Millis now) {
  now_ = now;
  for (Channel& channel : channels_) tick(channel);
}

void Sender::tick(Channel& channel) {
  if (channel.sent.empty()) {
    const bool unused = channel.seats.empty() && &channel != free_.back();
    if (unused && now_ - channel.moved_at >= kKeepIdleChannelMs && channel.state == Channel::State::kOpen)
      close(channel);
    return;
  }
  for (const auto& [tag, sent] : channel.sent) {
    if (now_ - sent.at < kStuckMs) break;
    sent.seat->user.still_stuck(sent.at);
    if (channel.seats.size() == 1) break;
  }
  if (now_ - channel.moved_at < kSilentMs) return;
  silent_ += !std::exchange(channel.silent, true);
  channel.quiet_ticks += now_ - channel.published_at >= kSilentMs;
  if (channel.selected_at_tags.empty() && !channel.all_routed()) select_confirms(channel);
}

void Sender::wake_users() {
  for (std::size_t i = 0; i < channels_.size(); ++i)
    for (Seat& seat : channels_[(last_published_ + i) % channels_.size()].seats) seat.user.channel_changed();
}

void Sender::on_frame(const proto::Frame& frame) {
  if (frame.channel > channels_.size()) return;
  Channel& channel = channels_[frame.channel - 1U];
  if (frame.method == Method::kAck || frame.method == Method::kNack) {
    on_confirm(channel, proto::Confirm::read(frame));
  } else if (frame.method == Method::kReturn) {
    proto::Reader reader(frame.payload);
    channel.return_text = std::to_string(reader.u16());
    channel.return_text.append(" ").append(reader.short_text());
  } else if (frame.type == proto::FrameType::kHeader) {
    on_returned(channel, frame.payload);
  } else if (frame.method == Method::kChannelOpenOk) {
    channel.state = Channel::State::kOpen;
  } else if (frame.method == Method::kConfirmSelectOk && !channel.selected_at_tags.empty()) {
    channel.routed_tag = std::max(channel.routed_tag, channel.selected_at_tags.front());
    channel.selected_at_tags.pop_front();
  } else if (frame.method == Method::kChannelClose) {
    proto::write_method(output_.buffer(), frame.channel, Method::kChannelCloseOk);
    on_close(channel, proto::Close::read(frame.payload));
  } else if (frame.method == Method::kChannelCloseOk) {
    channel.state = Channel::State::kClosed;
  }
  if (channel.nacked && channel.sent.empty() && channel.state == Channel::State::kOpen) close(channel);
  for (Seat& seat : channel.seats) seat.user.channel_changed();
  drop_left_seats(channel);
}

void Sender::on_confirm(Channel& channel, const proto::Confirm& confirm) {
  note_movement(channel);
  channel.nacked |= !confirm.ok;
  channel.routed_tag = std::max(channel.routed_tag, confirm.tag);
  const auto end = channel.sent.upper_bound(confirm.tag);
  for (auto entry = confirm.multiple ? channel.sent.begin() : channel.sent.lower_bound(confirm.tag); entry != end;
       entry = channel.sent.erase(entry)) {
    const Channel::Sent& sent = entry->second;
    Seat& seat = *sent.seat;
    --seat.unconfirmed;
    seat.highest_confirmed = std::max(seat.highest_confirmed, entry->first);
    if (sent.returned)
      seat.user.failed(sent.message, *sent.returned);
    else if (confirm.ok)
      seat.user.delivered(sent.message);
    else
      seat.user.failed(sent.message, {Failure::Kind::kNacked, "nacked by the broker: a queue is full or unavailable"});
  }
}

// A return comes before its ack and has no number, so it is known by its id.
void Sender::on_returned(Channel& channel, Bytes header) {
  const proto::Properties properties(proto::ContentHeader::read(header).properties);
  const auto field = proto::find_field(properties.headers(), intake::kId);
  const auto id = store::Id::parse(field ? field->bytes : "");
  const auto sent = std::ranges::find_if(channel.sent, [&](const auto& one) { return one.second.message.id == id; });
  // Its ack would pass for a delivery, so nothing on this connection can be trusted.
  if (sent == channel.sent.end()) throw proto::Malformed("the broker returned a message that is not in flight");
  sent->second.returned = {Failure::Kind::kUnroutable,
                           channel.return_text + ": unroutable, no queue is bound for its routing key"};
}

std::map<std::uint64_t, Channel::Sent> Sender::take_unconfirmed(Channel& channel) {
  note_movement(channel);
  for (Seat& seat : channel.seats) seat.unconfirmed = 0;
  return std::exchange(channel.sent, {});
}

// A message is refused as it is routed. If all had been, any may be the cause after all.
void Sender::on_close(Channel& channel, const proto::Close& close) {
  if (channel.state != Channel::State::kClosing) channel.state = Channel::State::kClosed;
  login_doubt_ |= upstream::depends_on_login(close);
  auto unconfirmed = take_unconfirmed(channel);
  while (!channel.all_routed() && !unconfirmed.empty() && unconfirmed.begin()->first <= channel.routed_tag) {
    const auto routed = unconfirmed.extract(unconfirmed.begin());
    const Channel::Sent& sent = routed.mapped();
    const bool evicted = sent.seat->last_tag != channel.last_tag && now_ - sent.at > kSilentMs;
    sent.seat->user.in_doubt(sent.message, evicted ? Doubt::kEvicted : Doubt::kLost);
  }
  const auto exchange_of = [](const auto& entry) -> const std::string& {
    return entry.second.message.target_exchange();
  };
  const bool one_exchange =
      std::ranges::adjacent_find(unconfirmed, std::not_equal_to(), exchange_of) == unconfirmed.end();
  const bool all_refused = unconfirmed.size() == 1 || (one_exchange && refuses_exchange(close));
  for (const auto& [tag, sent] : unconfirmed)
    all_refused ? sent.seat->user.failed(sent.message, Failure::from(Failure::Kind::kRefused, close))
                : sent.seat->user.in_doubt(sent.message, Doubt::kSuspect);
}

void Sender::evict(Channel& channel) {
  for (const auto& [tag, sent] : take_unconfirmed(channel)) sent.seat->user.in_doubt(sent.message, Doubt::kEvicted);
}

bool Sender::evict_one_channel() {
  Channel* least = nullptr;
  for (Channel& channel : channels_)
    if (!channel.sent.empty() && channel.all_routed() && (!least || channel.sent.size() < least->sent.size()))
      least = &channel;
  if (!least) return false;
  evict(*least);
  close(*least);
  return true;
}

void Sender::evict_all() {
  for (Channel& channel : channels_) evict(channel);
}

void Sender::connection_lost(const proto::Close& why) {
  // A message breaks a connection as it is routed. If all had been, any may be the cause after all.
  const bool all_routed =
      std::ranges::all_of(channels_, [](const Channel& one) { return one.sent.empty() || one.all_routed(); });
  for (Channel& channel : channels_) {
    for (Seat& seat : channel.seats)
      if (!seat.left) seat.user.channel_lost();
    for (const auto& [tag, sent] : take_unconfirmed(channel))
      upstream::blames_content(why) && (all_routed || tag > channel.routed_tag)
          ? sent.seat->user.failed(sent.message, Failure::from(Failure::Kind::kBrokeConnection, why))
          : sent.seat->user.in_doubt(sent.message, Doubt::kLost);
  }
}

}  // namespace tarry::release
