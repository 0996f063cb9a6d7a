#include <algorithm>

#include "daemon/proxy/relay.hpp"

namespace tarry::proxy {

using proto::Frame;
using proto::Method;

void Relay::from_broker(const Frame& frame) {
  if (frame.channel == login_.spare_channel()) return publishes_.permits().on_frame(frame);
  const auto found = channels_.find(frame.channel);
  if (found == channels_.end()) return;
  Channel& channel = found->second;
  if (channel.reply_address.asking() && channel.reply_address.take(frame)) return;
  if (frame.type == proto::FrameType::kMethod) return method_from_broker(channel, frame);

  client_.forward(frame.whole);
  if (std::exchange(channel.header_due, false)) {
    const proto::ContentHeader header = proto::ContentHeader::read(frame.payload);
    channel.delivery_left = header.body_size;
    if (!channel.delivered_by.empty() && intake::skipped_its_delay(header.properties))
      report_bypass(channel.delivered_by);
  } else {
    channel.delivery_left -= std::min<std::uint64_t>(channel.delivery_left, frame.payload.size());
  }
  send_confirms(frame.channel, channel, client_);
}

void Relay::method_from_broker(Channel& channel, const Frame& frame) {
  switch (frame.method) {
    case Method::kDeliver:
    case Method::kGetOk: {
      const proto::Deliver deliver = proto::Deliver::read(frame.payload, frame.method);
      channel.delivered_by = deliver.redelivered ? proto::Bytes() : deliver.exchange;
      channel.header_due = channel.has_received = true;
      return client_.forward(frame.whole);
    }
    case Method::kReturn:
      channel.delivered_by.clear();
      channel.header_due = true;
      return client_.forward(frame.whole);
    case Method::kCancel:
      channel.consumers.erase(std::string(proto::Reader(frame.payload).short_text()));
      break;
    case Method::kAck:
    case Method::kNack:
      if (!channel.ledger) break;
      channel.ledger->broker_confirmed(proto::Confirm::read(frame));
      return send_confirms(frame.channel, channel, client_);
    case Method::kChannelClose:
      return publishes_.closes().broker_closes(frame.channel,
                                               ExchangeRequests::explain(channel, proto::Close::read(frame.payload)));
    case Method::kChannelCloseOk:
      return publishes_.closes().broker_has_closed(frame.channel);
    default:
      break;
  }
  if (on_reply(channel, frame)) client_.forward(frame.whole);
}

bool Relay::on_reply(Channel& channel, const Frame& frame) {
  const auto find = [&](proto::Bytes consumer) {
    return std::ranges::find_if(channel.awaited,
                                [&](const auto& one) { return one.reply == frame.method && one.consumer == consumer; });
  };
  const bool has_tag = frame.method == Method::kConsumeOk || frame.method == Method::kCancelOk;
  auto found = has_tag ? find(proto::Reader(frame.payload).short_text()) : channel.awaited.end();
  if (found == channel.awaited.end()) found = find("");
  if (found == channel.awaited.end()) return true;
  const Channel::Awaited awaited = std::move(*found);
  channel.awaited.erase(found);
  if (awaited.then) awaited.then(frame.payload);
  return (!awaited.exchange || exchange_requests_.on_reply(frame.channel, awaited)) && awaited.for_client;
}

void Relay::report_bypass(const std::string& exchange) {
  const std::string& vhost = login_.vhost();
  const config::Route* route = shared_.rules.router.find(vhost, exchange, "", true);
  if (route && !route->hold) return;
  if (!shared_.is_delayed(vhost, exchange)) return;
  shared_.events.count(Count::kBypassed, {vhost, exchange}, 1);
  shared_.bypasses.warn(now_, [&] {
    return fmt::format(
        "a message with x-delay reached the delayed exchange '{}' in vhost '{}' past tarry, and was delivered at once: "
        "point its publisher at tarry, or at the exchange's inlet",
        exchange, vhost);
  });
}

bool Relay::waits_for_replies() const {
  return std::ranges::any_of(channels_, [](const auto& entry) {
    const Channel& channel = entry.second;
    return channel.open() ? !channel.awaited.empty() || channel.reply_address.asking()
                          : channel.state != Channel::State::kTold;
  });
}

bool Relay::waits_for_confirms() const {
  return std::ranges::any_of(channels_, [](const auto& entry) {
    const Channel& channel = entry.second;
    return channel.open() && channel.ledger && (channel.ledger->waits_for_broker() || channel.ledger->has_confirms());
  });
}

}  // namespace tarry::proxy
