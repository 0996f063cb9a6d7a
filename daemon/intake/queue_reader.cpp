#include "daemon/intake/queue_reader.hpp"

#include <utility>

#include "daemon/log.hpp"

namespace tarry::intake {
namespace {

using proto::Method;

constexpr proto::Channel kChannel = 1;
constexpr std::uint16_t kPrefetch = 1000;

}  // namespace

QueueReader::QueueReader(const Surroundings& surroundings, config::Route route)
    : surroundings_(surroundings),
      route_(std::move(route)),
      link_(surroundings.account, route_.match.vhost.value_or("/"), "from_queue " + *route_.from_queue, *this) {}

void QueueReader::tick(Millis now) {
  if (!stopping_ || link_.up()) link_.tick(now);
  if (link_.up()) pace();
}

// It does not begin to consume what it cannot store: a quorum queue drops a message that is given back too often.
void QueueReader::pace() {
  const bool takes_more = !stopping_ && surroundings_.takes_more(last_lane_);
  if (takes_more && !std::exchange(consuming_, true)) {
    proto::write_consume(link_.wire().buffer(), kChannel, *route_.from_queue, false);
    link_.wire().flush();
  }
  link_.wire().set_reading(takes_more || !consuming_);
}

void QueueReader::on_up() {
  connection_ = std::make_shared<int>();
  std::string& out = link_.wire().buffer();
  proto::write_channel_open(out, kChannel);
  proto::write_qos(out, kChannel, kPrefetch);
  consuming_ = false;
  pace();
}

void QueueReader::on_frame(const proto::Frame& frame) {
  if (frame.method == Method::kDeliver) {
    const proto::Deliver deliver = proto::Deliver::read(frame.payload);
    tag_ = deliver.tag;
    exchange_ = deliver.exchange;
    routing_key_ = deliver.routing_key;
  } else if (frame.type == proto::FrameType::kHeader) {
    const Publish publish{link_.client().login().vhost, exchange_, routing_key_,
                          proto::ContentHeader::read(frame.payload)};
    incoming_ = decide_queued(publish, route_, surroundings_.settings, surroundings_.store_clock());
    body_size_ = publish.header.body_size;
  } else if (frame.type == proto::FrameType::kBody && incoming_) {
    incoming_->message.body.append(frame.payload);
  } else if (frame.method == Method::kConsumeOk) {
    log::info(fmt::format("reading queue '{}' for route '{}'", *route_.from_queue, route_.name));
    last_error_.clear();
  } else if (frame.method == Method::kChannelClose) {
    link_.client().close({proto::Reply::kSuccess, proto::Close::read(frame.payload).text});
  } else if (frame.method == Method::kCancel) {
    link_.client().close({proto::Reply::kSuccess, "the queue was deleted or has moved"});
  }
  if (!incoming_ || incoming_->message.body.size() < body_size_) return;
  whole_.push_back(*std::exchange(incoming_, std::nullopt));
  whole_tag_ = tag_;
}

void QueueReader::on_quiet() {
  std::vector<store::Change> changes = std::exchange(whole_, {});
  // What could not be acked would come again.
  if (changes.empty() || stopping_ || !link_.client().open()) return;
  last_lane_ = *changes.back().message.lane;
  ++storing_;
  surroundings_.store(std::move(changes), [this, tag = whole_tag_, connection = std::weak_ptr(connection_)](bool ok) {
    if (connection.lock()) on_stored(tag, ok);
  });
  pace();
}

void QueueReader::on_stored(std::uint64_t last_tag, bool ok) {
  --storing_;
  if (!link_.client().open()) return;
  if (ok)
    proto::Confirm{last_tag, true, true}.write(link_.wire().buffer(), kChannel);
  else
    link_.client().close({proto::Reply::kSuccess, "the store takes no writes"});
  link_.wire().flush();
  ok ? pace() : link_.wire().set_reading(true);
}

void QueueReader::on_down(const proto::Close& why) {
  if (std::exchange(last_error_, why.text) != why.text)
    log::warn(fmt::format("cannot read queue '{}' for route '{}': {}", *route_.from_queue, route_.name, why.text));
  connection_.reset();
  incoming_.reset();
  storing_ = 0;
}

}  // namespace tarry::intake
