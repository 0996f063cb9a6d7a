#include "daemon/intake/intake.hpp"

#include <charconv>

#include "daemon/intake/forwards.hpp"

namespace tarry::intake {
namespace {

using proto::Bytes;
using proto::Property;
using store::Change;

struct TooLarge : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Rounded up, so that no part of a millisecond makes a message early.
Millis due_now(std::int64_t now_us) { return (now_us + 999) / 1000; }

std::optional<Millis> expiration_ms(const proto::Properties& properties) {
  const Bytes text = properties.get(Property::kExpiration).value_or("");
  Millis ms = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), ms);
  return error == std::errc() && end == text.end() && ms >= 0 ? std::optional(ms) : std::nullopt;
}

// One publish on its way to being held. Its methods throw BadHeader, TooLarge or proto::Malformed.
class Draft {
 public:
  Draft(const Publish& publish, const config::Route& route, const config::Settings& settings, Millis now)
      : publish_(publish), route_(route), settings_(settings), now_(now) {}

  const Headers& headers() const { return headers_; }
  Forward forward() const { return forward_; }
  bool may_ask_for_hold() const {
    return headers_.deliver_at || headers_.key || (headers_.delay && headers_.delay->integer().value_or(1) > 0);
  }
  bool wants_direct_reply() const { return properties_.get(Property::kReplyTo) == kDirectReply; }

  // How long to hold it; nothing if neither the headers nor the route say to.
  std::optional<Millis> wait_ms() {
    const auto delay = own_delay_ms();
    const auto at = headers_.deliver_at_ms();
    const auto expiration = route_.delay_from_expiration ? expiration_ms(properties_) : std::nullopt;
    if (delay) within_limit(*delay, "header x-delay");
    if (at) return std::max(within_limit(*at - now_, "header x-deliver-at"), delay.value_or(0));
    if (delay) return *delay > 0 || route_.delay_ms || expiration ? delay : std::nullopt;
    if (!expiration) return route_.delay_ms;
    properties_.set(Property::kExpiration, "0");
    return within_limit(*expiration, "expiration");
  }

  // The next step of the route's back-off; nothing once it has run out.
  std::optional<Millis> back_off_ms() {
    own_delay_ms();
    // An inlet also takes what is simply published to it, and that must not come before its time.
    const Millis least_ms = route_.inlet ? wait_ms().value_or(0) : 0;
    const std::int64_t attempts = headers_.attempts();
    if (attempts >= std::ssize(route_.backoff_ms)) return std::nullopt;
    rewrite_.attempt = attempts + 1;
    return std::max(route_.backoff_ms[static_cast<std::size_t>(attempts)], least_ms);
  }

  void cancel(Change& change) const {
    change.kind = Change::Kind::kCancel;
    change.message.key = headers_.cancel_text();
  }

  void hold(Change& change, Millis wait_ms) {
    check();
    change.kind = headers_.keeps() ? Change::Kind::kKeep : Change::Kind::kPut;
    store::Message& message = change.message;
    message.key = headers_.key_text();
    message.due = std::min(now_ + wait_ms, store::kLatestDue);
    if (const auto delay = rewrite_.negated_delay ? -*rewrite_.negated_delay : headers_.past_delay_ms())
      message.id_mark =
          mark_for(headers_, *delay, publish_.to_delayed_exchange, !rewrite_.negated_delay || forward_ != Forward::kNo);
    rewrite_.drop_copies = message.rules().to != store::Target{};
    const std::string table = released_headers(properties_.headers(), rewrite_);
    properties_.set(Property::kHeaders, table);
    message.properties = properties_.encoded();
  }

 private:
  // What x-delay asks for, unless it is left over from an earlier hold. Either way it is released negative.
  std::optional<Millis> own_delay_ms() {
    const auto delay = headers_.delay_ms();
    if (!delay) return std::nullopt;
    forward_ = forward_in(headers_, *delay);
    rewrite_.negated_delay = forward_ == Forward::kUnsigned ? -signed_again(*delay) : -*delay;
    const bool left_over =
        forward_ == Forward::kUnsigned || (forward_ == Forward::kSameDelay && !publish_.to_delayed_exchange);
    return left_over ? std::nullopt : delay;
  }

  Millis within_limit(Millis wait_ms, const char* source) const {
    const Millis limit = route_.max_delay_ms.value_or(settings_.max_delay_ms);
    if (wait_ms <= limit) return wait_ms;
    throw BadHeader(std::string(source) + " asks for a delay of " + std::to_string(wait_ms) +
                    " ms, beyond max_delay (" + std::to_string(limit) + " ms)");
  }

  // What would otherwise fail at every attempt to release it.
  void check() const {
    if (publish_.header.body_size > static_cast<std::uint64_t>(settings_.max_message_size))
      throw TooLarge("message size " + std::to_string(publish_.header.body_size) +
                     " is larger than tarry's max_message_size " + std::to_string(settings_.max_message_size));
    proto::check_table(properties_.headers());
    if (headers_.cc && headers_.cc->tag != 'A') throw BadHeader("header CC must be an array of routing keys");
    if (headers_.bcc && headers_.bcc->tag != 'A') throw BadHeader("header BCC must be an array of routing keys");
  }

  const Publish& publish_;
  const config::Route& route_;
  const config::Settings& settings_;
  Millis now_;
  proto::Properties properties_{publish_.header.properties};
  Headers headers_{properties_.headers()};
  Rewrite rewrite_;
  Forward forward_ = Forward::kNo;
};

void address(store::Message& message, const Publish& publish, const config::Route& route,
             std::shared_ptr<const store::Lane>& lane) {
  if (!lane || lane->exchange != publish.exchange || lane->route != route.name || lane->vhost != publish.vhost)
    lane = std::make_shared<store::Lane>(
        store::Lane{std::string(publish.vhost), std::string(publish.exchange), route.name});
  message.lane = lane;
  message.policy = route.policy;
  message.routing_key = publish.routing_key;
}

// Released by hand, a message must reach no more than its route's `to`.
std::string as_parked(Bytes encoded, const store::Target& to) {
  try {
    proto::Properties properties(encoded);
    const std::string table = released_headers(properties.headers(), {.drop_copies = to != store::Target{}});
    properties.set(Property::kHeaders, table);
    return properties.encoded();
  } catch (const proto::Malformed&) {
    return std::string(encoded);  // for the operator to see: no broker will take it
  }
}

}  // namespace

Decision decide(const Publish& publish, const Rules& rules, std::int64_t now_us,
                std::shared_ptr<const store::Lane>& last_lane) {
  const config::Route* matched =
      rules.router.find(publish.vhost, publish.exchange, publish.routing_key, publish.to_delayed_exchange);
  const config::Route& route = matched ? *matched : rules.settings.no_route;
  // Most undelayed publishes need no more than this look, and what is wrong with them is for the broker to say.
  const bool route_delays = route.delay_ms || route.delay_from_expiration;
  if (!route_delays && publish.header.properties.find("x-del") == Bytes::npos) return Pass{};

  try {
    Draft draft(publish, route, rules.settings, due_now(now_us));
    const Headers& headers = draft.headers();
    std::optional<Millis> wait_ms;
    if (!headers.cancel) {
      if (!route.hold) return Pass{route.spares_delayed_exchanges() && draft.may_ask_for_hold()};
      headers.keeps();
      wait_ms = draft.wait_ms();
      if (!wait_ms && headers.key_text().empty()) return Pass{draft.forward() == Forward::kSameDelay};
    }
    Decision decision(std::in_place_type<Hold>);
    Hold& hold = std::get<Hold>(decision);
    address(hold.change.message, publish, headers.cancel ? rules.settings.no_route : route, last_lane);
    headers.cancel ? draft.cancel(hold.change) : draft.hold(hold.change, wait_ms.value_or(0));
    hold.plugin_would_pass =
        !matched && !publish.to_delayed_exchange && !headers.cancel && !headers.deliver_at && !headers.key;
    hold.held_before = headers.id && !headers.cancel;
    hold.needs_reply_address = draft.wants_direct_reply() && !headers.cancel;
    return decision;
  } catch (const BadHeader& error) {
    return Refusal::of_publish(Reason::kBadHeader, error.what());
  } catch (const TooLarge& error) {
    return Refusal::of_publish(Reason::kTooLarge, error.what());
  } catch (const proto::Malformed& error) {
    return Refusal::of_publish(Reason::kMalformed,
                               std::string("the message's headers or properties cannot be read: ") + error.what());
  }
}

Change decide_queued(const Publish& publish, const config::Route& route, const config::Settings& settings,
                     std::int64_t arrived_us) {
  Change change;
  store::Message& message = change.message;
  std::shared_ptr<const store::Lane> lane;
  address(message, publish, route, lane);
  const auto park = [&](const std::string& why) {
    message.due = due_now(arrived_us);
    message.parked = true;
    message.failures.last_error = why;
  };
  try {
    Draft draft(publish, route, settings, due_now(arrived_us));
    if (publish.overtaken && (draft.headers().key || draft.headers().cancel))
      throw BadHeader("it expired in the inlet's queue, so later publishes with its key may have overtaken it");
    if (draft.headers().cancel) {
      draft.cancel(change);
      return change;
    }
    if (draft.wants_direct_reply()) throw BadHeader("reply_to amq.rabbitmq.reply-to means nothing in a queue");
    std::optional<Millis> wait_ms = 0;
    if (route.hold) wait_ms = route.backoff_ms.empty() ? draft.wait_ms().value_or(0) : draft.back_off_ms();
    draft.hold(change, wait_ms.value_or(0));
    if (!wait_ms) park("backoff ran out after " + std::to_string(route.backoff_ms.size()) + " attempts");
  } catch (const std::runtime_error& error) {
    change.kind = Change::Kind::kPut;
    message.key.clear();
    message.properties = as_parked(publish.header.properties, message.rules().to);
    park(error.what());
  }
  return change;
}

bool skipped_its_delay(Bytes properties) {
  if (properties.find(kDelay) == Bytes::npos) return false;
  try {
    const Headers headers(proto::Properties(properties).headers());
    return !headers.id && headers.delay_ms() > 0;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace tarry::intake
