#include "daemon/intake/queue_reader.hpp"

#include <utility>

#include "daemon/log.hpp"

namespace tarry::intake {
namespace {

using proto::Method;

// With this much unstored, the rest waits in the socket. The broker puts up with that for only 30 s, so it is well
// above what is prefetched, unless large messages suddenly follow small ones.
constexpr std::size_t kUnstoredBytes = 32 << 20;
constexpr std::size_t kCommitBytes = 1 << 20;
constexpr Millis kRetryMs = 1000;
// How long a reader that is stopping, and has nothing to store, waits for the broker.
constexpr Millis kStopPatienceMs = 5000;

}  // namespace

QueueReader::QueueReader(const Surroundings& surroundings, config::Route route)
    : surroundings_(surroundings),
      route_(std::move(route)),
      link_(surroundings.account, vhost(), (route_.inlet ? "inlet " : "from_queue ") + *route_.queue(), *this) {}

QueueReader::~QueueReader() {
  if (reading_ && !reading_->unstored.empty()) warn("tarry has stopped, and gives back what it could not store");
}

bool QueueReader::serves(const config::Route& route) const {
  return route.queue() == route_.queue() && route.match.vhost == route_.match.vhost && route.inlet == route_.inlet;
}

Health::Inlet QueueReader::inlet_health() const {
  const bool ready = reading_ && reading_->inlet->declared();
  return {*route_.match.vhost, *route_.match.exchange, ready, ready ? reading_->inlet->waiting() : 0, last_warning_};
}

void QueueReader::tick(Millis now) {
  now_ = now;
  if (!stopped()) link_.tick(now);
  if (!stopping_ && reading_ && reading_->inlet) reading_->inlet->tick(now);
  if (stopping_ && reading_ && reading_->unstored.empty() && now - progress_at_ > kStopPatienceMs) reading_.reset();
  advance();
}

void QueueReader::stop() {
  if (!std::exchange(stopping_, true)) progress_at_ = now_;
  advance();
}

void QueueReader::on_up() {
  if (stopping_) return;
  reading_ = std::make_shared<Reading>(Subscription(link_.wire(), *route_.queue(), !route_.inlet));
  if (route_.inlet)
    reading_->inlet.emplace(link_.wire(), *route_.queue(), surroundings_.account, vhost(), surroundings_.store_clock,
                            now_);
}

void QueueReader::on_frame(const proto::Frame& frame) {
  if (!reading_) return;
  if (reading_->inlet && reading_->inlet->take(frame)) return;
  progress_at_ = now_;
  switch (frame.method) {
    case Method::kConsumeOk:
      if (!std::exchange(reading_->announced, true)) announce();
      return;
    case Method::kCancelOk:
      return reading_->subscription.on_cancel_ok();
    case Method::kChannelCloseOk:
      return reading_.reset();
    case Method::kChannelClose:
      return link_.client().close({proto::Reply::kSuccess, proto::Close::read(frame.payload).text});
    case Method::kCancel:
      return link_.client().close({proto::Reply::kSuccess, "the queue was deleted or has moved"});
    default:
      return assemble(frame);
  }
}

void QueueReader::assemble(const proto::Frame& frame) {
  Reading& reading = *reading_;
  if (frame.method == Method::kDeliver) {
    const proto::Deliver deliver = proto::Deliver::read(frame.payload);
    reading.tag = deliver.tag;
    reading.redelivered = deliver.redelivered;
    reading.message = {std::string(deliver.exchange), std::string(deliver.routing_key)};
  } else if (frame.type == proto::FrameType::kHeader) {
    const proto::ContentHeader header = proto::ContentHeader::read(frame.payload);
    reading.incoming = reading.inlet
                           ? decide_for_inlet(header)
                           : decide_queued({vhost(), reading.message.exchange, reading.message.routing_key, header},
                                           route_, surroundings_.rules.settings, surroundings_.store_clock());
    reading.body_size = header.body_size;
    reading.subscription.on_delivered(reading.tag, reading.redelivered, header, now_);
  } else if (frame.type == proto::FrameType::kBody && reading.incoming) {
    reading.incoming->message.body.append(frame.payload);
  }
  if (!reading.incoming || reading.incoming->message.body.size() < reading.body_size) return;
  store::Change change = *std::exchange(reading.incoming, std::nullopt);
  // Bindings have led it from the exchange back to its inlet. The broker, too, visits an exchange only once.
  if (reading.message.exchange == route_.match.exchange) return pass_over(reading.tag);
  reading.unstored_bytes += change.message.footprint();
  reading.unstored.push_back({reading.tag, std::move(change)});
}

store::Change QueueReader::decide_for_inlet(proto::ContentHeader header) {
  const Inlet& inlet = *reading_->inlet;
  Received& message = reading_->message;
  message.properties = header.properties;
  undo_wait(message, inlet.name(), reading_->redelivered);
  const std::int64_t arrived_us = inlet.arrivals().time_us(message.properties);
  keep_counting_deaths(message);
  header.properties = message.properties;
  const Publish publish{*route_.match.vhost, *route_.match.exchange, message.routing_key, header, true,
                        message.expired};
  const Rules& rules = surroundings_.rules;
  const config::Route* route =
      stopping_ ? nullptr : rules.router.find(publish.vhost, publish.exchange, publish.routing_key, true);
  return decide_queued(publish, route ? *route : route_, rules.settings, arrived_us);
}

// An ack stands for all before it.
void QueueReader::pass_over(std::uint64_t tag) {
  if (reading_->unstored.empty()) return reading_->subscription.on_stored(tag);
  reading_->unstored.back().tag = tag;
}

void QueueReader::on_quiet() { advance(); }

void QueueReader::advance() {
  // Once the connection is closing nothing can be acked, and what is stored would come again.
  if (!reading_ || !link_.client().open()) return;
  Reading& reading = *reading_;
  if (!reading.storing && !reading.unstored.empty() && now_ >= reading.retry_at.value_or(now_)) store_unstored();
  if (reading.inlet) {
    has_declared_inlet_ |= reading.inlet->declared();
    reading.subscription.change_queue(reading.inlet->queue_to_read());
  }
  const bool may_read = (!reading.inlet || reading.inlet->may_read()) && !stopping_ && !reading.retry_at;
  reading.subscription.steer(may_read && surroundings_.takes_more(last_lane_), now_);
  if (stopping_) reading.subscription.close_if_drained();
  link_.wire().flush();
  link_.wire().set_reading(reading.unstored_bytes < kUnstoredBytes);
}

// One commit at a time, so that a failed one is not overtaken. The store gets copies, since it uses them up.
void QueueReader::store_unstored() {
  Reading& reading = *reading_;
  reading.storing = true;
  std::vector<store::Change> changes;
  for (std::size_t bytes = 0; bytes < kCommitBytes && changes.size() < reading.unstored.size();)
    bytes += changes.emplace_back(reading.unstored[changes.size()].change).message.footprint();
  last_lane_ = *changes.back().message.lane;
  const std::size_t count = changes.size();
  surroundings_.store(std::move(changes), [this, alive = std::weak_ptr(reading_), count](bool ok) {
    if (!alive.expired()) on_stored(count, ok);
  });
}

void QueueReader::on_stored(std::size_t count, bool ok) {
  Reading& reading = *reading_;
  reading.storing = false;
  progress_at_ = now_;
  if (ok) {
    for (; count > 0; --count, reading.unstored.pop_front()) {
      reading.unstored_bytes -= reading.unstored.front().change.message.footprint();
      reading.subscription.on_stored(reading.unstored.front().tag);
    }
    if (std::exchange(reading.retry_at, std::nullopt)) announce();
  } else {
    warn("the store takes no writes, so tarry keeps what it has read, unacked, and tries again");
    reading.retry_at = now_ + kRetryMs;
  }
  advance();
}

void QueueReader::on_down(const proto::Close& why) {
  if (!stopped()) warn(why.text);
  reading_.reset();
}

void QueueReader::announce() {
  log::info(fmt::format("reading queue '{}' for route '{}'", *route_.queue(), route_.name));
  last_warning_.clear();
}

void QueueReader::warn(const std::string& why) {
  if (std::exchange(last_warning_, why) != why)
    log::warn(fmt::format("cannot read queue '{}' for route '{}': {}", *route_.queue(), route_.name, why));
}

}  // namespace tarry::intake
