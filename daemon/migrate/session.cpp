#include "daemon/migrate/session.hpp"

#include <fmt/format.h>

#include <set>
#include <utility>

#include <boost/asio/io_context.hpp>

#include "daemon/http/line_properties.hpp"
#include "proto/content.hpp"

namespace tarry::migrate {
namespace {

using proto::Method;

constexpr proto::Channel kChannel = 1;
constexpr Millis kPatienceMs = 60'000, kQuietMs = 200;
constexpr std::uint16_t kPrefetch = 200;
constexpr std::uint8_t kAutoDeleteQueue = 8, kIfEmpty = 2;

std::vector<config::Broker> as_user(std::vector<config::Broker> brokers, const std::string& user,
                                    const std::string& password) {
  for (config::Broker& broker : brokers) std::tie(broker.user, broker.password) = std::tie(user, password);
  return brokers;
}

std::string arguments_of(const json::value& thing) { return http::encode_table(members(field(thing, "arguments"))); }

std::uint8_t flag(const json::value& thing, std::string_view name, std::uint8_t bit) {
  return field(thing, name) == true ? bit : 0;
}

}  // namespace

Session::Session(const config::Settings& settings, const std::string& user, const std::string& password,
                 std::string vhost)
    : tls_(settings.upstream_tls),
      account_(loop_.dialer(as_user(settings.upstream, user, password), tls_)),
      link_(account_, std::move(vhost), "migrate", *this) {
  account_.configure(0);  // nothing would send heartbeats during a call to the management API
  wait_until([this] { return link_.up(); });
}

void Session::wait_until(const std::function<bool()>& done) {
  heard_at_ = net::steady_ms();
  while (!lost_ && !refusal_ && !done()) {
    link_.tick(net::steady_ms());
    if (link_.up()) link_.wire().flush();
    loop_.context().restart();
    loop_.context().run_one_for(std::chrono::milliseconds(20));
    if (net::steady_ms() - heard_at_ > kPatienceMs) lost_ = "no answer for a minute; is it blocking publishers?";
  }
  if (lost_) throw std::runtime_error("the AMQP connection to the broker failed: " + *lost_);
  if (refusal_) throw Refused(*std::exchange(refusal_, std::nullopt));
}

void Session::on_frame(const proto::Frame& frame) {
  heard_at_ = net::steady_ms();
  if (frame.method == Method::kChannelClose) {
    refusal_ = proto::Close::read(frame.payload);
    proto::write_method(out(), kChannel, Method::kChannelCloseOk);
  }
  if (frame.method == Method::kChannelClose || frame.method == Method::kChannelCloseOk)
    channel_open_ = false;
  else if (handler_)
    handler_(frame);
}

void Session::open_channel(Handler handler) {
  handler_ = {};
  wait_until([] { return true; });
  if (channel_open_) close_channel();  // an exception cut the last operation short
  handler_ = std::move(handler);
  proto::write_channel_open(out(), kChannel);
  channel_open_ = true;
}

void Session::close_channel() {
  proto::Close().write(out(), kChannel);
  wait_until([this] { return !channel_open_; });
}

Session::Depth Session::depth(const std::string& queue) {
  std::optional<Depth> depth;
  open_channel([&](const proto::Frame& frame) {
    if (frame.method != Method::kQueueDeclareOk) return;
    proto::Reader reader(frame.payload);
    reader.short_text();
    depth = {reader.u32(), reader.u32()};
  });
  proto::QueueDeclare{queue, proto::QueueDeclare::kPassive}.write(out(), kChannel);
  wait_until([&] { return depth.has_value(); });
  close_channel();
  return depth.value_or(Depth());
}

void Session::replace_exchange(const json::value& exchange, const std::string& stand_in,
                               const std::vector<std::string>& keys) {
  using Declare = proto::ExchangeDeclare;
  const std::string name = text(exchange, "name"), type = text(exchange, "type");
  const auto flags = static_cast<std::uint8_t>(flag(exchange, "durable", Declare::kDurable) |
                                               flag(exchange, "auto_delete", Declare::kAutoDelete) |
                                               flag(exchange, "internal", Declare::kInternal));
  std::size_t unanswered = 4 + keys.size();
  open_channel([&](const proto::Frame&) { --unanswered; });
  // If `upstream` is not the broker that has the stand-in, this ends it before anything is deleted.
  Declare{stand_in, "", Declare::kPassive}.write(out(), kChannel);
  proto::ExchangeDelete{name}.write(out(), kChannel);
  Declare{name, type, flags, arguments_of(exchange)}.write(out(), kChannel);
  for (const std::string& key : keys) proto::Bind{Method::kExchangeBind, stand_in, name, key}.write(out(), kChannel);
  wait_until([&] { return unanswered == 0; });
  close_channel();
}

void Session::replace_queue(const json::value& queue) {
  const std::string name = text(queue, "name");
  const auto flags = static_cast<std::uint8_t>(flag(queue, "durable", proto::QueueDeclare::kDurable) |
                                               flag(queue, "auto_delete", kAutoDeleteQueue));
  bool declared = false;
  open_channel([&](const proto::Frame& frame) { declared |= frame.method == Method::kQueueDeclareOk; });
  proto::QueueDelete{name, text(queue, "type") == "quorum" ? std::uint8_t{0} : kIfEmpty}.write(out(), kChannel);
  proto::QueueDeclare{name, flags, arguments_of(queue)}.write(out(), kChannel);
  wait_until([&] { return declared; });
  close_channel();
}

void Session::pour(const std::string& queue, const std::string& exchange, bool may_impersonate,
                   const std::function<void(std::int64_t, std::int64_t)>& progress) {
  const std::int64_t total = depth(queue).ready;
  if (total == 0) return;
  std::int64_t delivered = 0;
  std::set<std::uint64_t> unconfirmed;
  std::string copy;  // it goes out whole, so that no other frame falls inside it
  std::uint64_t body_left = 0;
  bool consuming = false, cancelled = false, rejected = false;
  bool stopped = false;  // at a message whose refusal would close the channel, and leave earlier ones in both queues
  // On a new channel, the nth delivery and the nth publish both have the number n.
  open_channel([&](const proto::Frame& frame) {
    consuming |= frame.method == Method::kConsumeOk;
    cancelled |= frame.method == Method::kCancelOk;
    rejected |= frame.method == Method::kReturn || frame.method == Method::kNack;
    if (rejected) return;
    if (frame.type == proto::FrameType::kHeader && !may_impersonate && !stopped) {
      const auto user =
          proto::Properties(proto::ContentHeader::read(frame.payload).properties).get(proto::Property::kUserId);
      stopped = user && user != link_.client().login().user;
      if (stopped) unconfirmed.erase(std::prev(unconfirmed.end()));
    }
    if (stopped && frame.method != Method::kAck) return;
    if (frame.type != proto::FrameType::kMethod) {
      copy += frame.whole;
      body_left = frame.type == proto::FrameType::kHeader ? proto::ContentHeader::read(frame.payload).body_size
                                                          : body_left - frame.payload.size();
      if (body_left == 0) out() += std::exchange(copy, "");
    } else if (frame.method == Method::kDeliver) {
      const auto deliver = proto::Deliver::read(frame.payload);
      proto::Publish{exchange, deliver.routing_key, true}.write(copy, kChannel);
      unconfirmed.insert(deliver.tag);
      ++delivered;
    } else if (frame.method == Method::kAck) {
      const auto confirm = proto::Confirm::read(frame);
      unconfirmed.erase(confirm.multiple ? unconfirmed.begin() : unconfirmed.lower_bound(confirm.tag),
                        unconfirmed.upper_bound(confirm.tag));
      confirm.write(out(), kChannel);
    }
  });
  proto::write_confirm_select(out(), kChannel);
  proto::write_qos(out(), kChannel, kPrefetch);
  proto::write_consume(out(), kChannel, queue, false, "migrate");
  // Fewer may come than were counted, since messages expire.
  wait_until([&] {
    progress(delivered - std::ssize(unconfirmed), std::max(total, delivered));
    return rejected || stopped || delivered >= total ||
           (consuming && unconfirmed.empty() && net::steady_ms() - heard_at_ > kQuietMs);
  });
  if (!rejected) proto::write_cancel(out(), kChannel, "migrate");
  wait_until([&] { return rejected || (cancelled && unconfirmed.empty()); });
  close_channel();
  if (stopped)
    throw std::runtime_error(
        fmt::format("a message in queue '{}' has a user_id: give user '{}' the impersonator tag, and run this again",
                    queue, link_.client().login().user));
  if (rejected) throw std::runtime_error("the broker would not take a copy of a message in queue '" + queue + "'");
}

}  // namespace tarry::migrate
