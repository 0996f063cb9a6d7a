#include "daemon/proxy/reply_address.hpp"

#include "daemon/intake/headers.hpp"

namespace tarry::proxy {
namespace {

using intake::kNoQueue;

bool returns_probe(const proto::Frame& frame) {
  proto::Reader reader(frame.payload);
  reader.u16();
  reader.short_text();  // why
  return reader.short_text().empty() && reader.short_text() == kNoQueue;
}

}  // namespace

void ReplyAddress::ask(net::Output& broker, proto::Channel channel) {
  state_ = State::kAsked;
  proto::Properties properties;
  properties.set(proto::Property::kReplyTo, intake::kDirectReply);
  properties.set(proto::Property::kAppId, "tarry");
  proto::Publish{"", kNoQueue, true}.write(broker.buffer(), channel);
  proto::write_content(broker.buffer(), channel, properties, "", proto::kMinFrameMax);
}

bool ReplyAddress::take(const proto::Frame& frame) {
  if (state_ == State::kAsked && frame.method == proto::Method::kReturn && returns_probe(frame)) {
    state_ = State::kHeaderDue;
    return true;
  }
  if (state_ != State::kHeaderDue) return false;
  state_ = State::kIdle;
  const proto::Properties properties(proto::ContentHeader::read(frame.payload).properties);
  address_ = properties.get(proto::Property::kReplyTo).value_or("");
  return true;
}

}  // namespace tarry::proxy
