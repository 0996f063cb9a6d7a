#include "daemon/intake/arrivals.hpp"

#include <algorithm>

#include "daemon/intake/headers.hpp"
#include "proto/content.hpp"

namespace tarry::intake {
namespace {

using proto::Bytes;

constexpr proto::Channel kChannel = 1;
constexpr Bytes kStamp = "timestamp_in_ms";
constexpr Millis kPatienceMs = 3000;
// Clocks drift, so an answer is good for a short while only.
constexpr Millis kRenewMs = 30'000, kTrustMs = 60'000, kRetryMs = 600'000;

}  // namespace

std::optional<Millis> stamped_arrival(Bytes properties) try {
  const Bytes headers = proto::Properties(properties).headers();
  const auto stamp = proto::find_field(headers, kStamp), deaths = proto::find_field(headers, "x-death");
  if (!stamp || stamp->integer() <= 0) return std::nullopt;
  Millis last = std::min(*stamp->integer(), kHugeMs) + 1;
  // A dead letter keeps the stamp of its publish, and x-death has the second in which it died. After a further death in
  // the same queue, that is still the time of the first.
  for (proto::Reader reader(deaths ? deaths->bytes : ""); !reader.done();) {
    const Bytes death = proto::read_value(reader).bytes;
    const auto count = proto::find_field(death, "count"), time = proto::find_field(death, "time");
    if (!count || count->integer() != 1 || !time || time->tag != 'T') return std::nullopt;
    const auto second = std::min<std::uint64_t>(proto::Reader(time->bytes).u64(), kHugeMs / 1000);
    last = std::max(last, static_cast<Millis>(second + 1) * 1000);
  }
  return last;
} catch (const proto::Malformed&) {
  return std::nullopt;
}

void Arrivals::prepare() {
  if (link_ || (tested_at_ && now_ - *tested_at_ < (trusted_until_ > *tested_at_ ? kRenewMs : kRetryMs))) return;
  tested_at_ = now_;
  answered_ = false;
  link_.emplace(account_, vhost_, "test of the broker's stamps", static_cast<Owner&>(*this)).tick(now_);
}

void Arrivals::tick(Millis now) {
  now_ = now;
  if (answered_ || (link_ && now - *tested_at_ >= kPatienceMs)) link_.reset();
  if (link_) link_->tick(now);
}

void Arrivals::on_up() {
  std::string headers;
  proto::Writer writer(headers);
  proto::write_integer_field(writer, kStamp, 0);
  proto::Properties properties;
  properties.set(proto::Property::kHeaders, headers);
  properties.set(proto::Property::kAppId, "tarry");
  std::string& out = link_->wire().buffer();
  proto::write_channel_open(out, kChannel);
  proto::Publish{"", kNoQueue, true}.write(out, kChannel);
  proto::write_content(out, kChannel, properties, "", proto::kMinFrameMax);
}

void Arrivals::on_frame(const proto::Frame& frame) {
  answered_ |= frame.type == proto::FrameType::kHeader || frame.method == proto::Method::kChannelClose;
  if (frame.type != proto::FrameType::kHeader) return;
  const auto stamp = stamped_arrival(proto::ContentHeader::read(frame.payload).properties);
  if (!stamp) return;
  ahead_ms_ = clock_() / 1000 + 2 - *stamp;  // both readings are rounded
  trusted_until_ = now_ + kTrustMs;
}

std::int64_t Arrivals::time_us(Bytes properties) const {
  const std::int64_t now_us = clock_();
  const auto arrival = now_ < trusted_until_ ? stamped_arrival(properties) : std::nullopt;
  return arrival && *arrival + ahead_ms_ < now_us / 1000 ? std::max<Millis>(*arrival + ahead_ms_, 0) * 1000 : now_us;
}

}  // namespace tarry::intake
