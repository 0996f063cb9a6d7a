#include "daemon/proxy/exchange_requests.hpp"

#include "daemon/upstream/replies.hpp"

namespace tarry::proxy {
namespace {

using proto::Bytes;
using proto::ExchangeDeclare;
using proto::Method;
using rights::Question;

constexpr Bytes kAlternateExchange = "alternate-exchange";
constexpr Millis kStoreDeadlineMs = 30'000;

}  // namespace

// The broker is always asked to answer, so that no check of a publish can overtake the declare.
bool ExchangeRequests::declare(Channel& channel, const proto::Frame& frame) {
  Draft draft{ExchangeDeclare::read(frame.payload)};
  ExchangeDeclare& declare = draft.declare;
  draft.request = {Method::kExchangeDeclareOk, !(declare.flags & ExchangeDeclare::kNowait)};
  if (!(declare.flags & ExchangeDeclare::kPassive)) {
    const Step step = rewrite(channel, frame, draft);
    if (step != Step::kGoOn) return step == Step::kRefused;
    const Channel::Exchange& exchange = *draft.request.exchange;
    if (exchange.delayed && !shared_.delayed.settled(vhost_, exchange.name))
      unsettled_ = {frame.channel, exchange.name, draft.request.for_client};
  }
  channel.awaited.push_back(std::move(draft.request));
  declare.flags &= ~ExchangeDeclare::kNowait;
  declare.write(broker_.buffer(), frame.channel);
  return true;
}

Step ExchangeRequests::rewrite(Channel& channel, const proto::Frame& frame, Draft& draft) {
  ExchangeDeclare& declare = draft.declare;
  const std::string name = proto::as_declared(declare.name);
  const std::optional<Bytes> delayed_type = delayed_type_of(declare);
  if (delayed_type && pointers_.refuse_if_pointed_at(frame, name)) return Step::kRefused;
  const auto alternate = text_argument(declare.arguments, kAlternateExchange);
  const bool has_inlet = alternate && shared_.inlet(vhost_, *alternate);
  if (alternate) {
    if (const Step step = pointers_.check(frame, *alternate, {name, delayed_type.has_value()}); step != Step::kGoOn)
      return step;
    draft.request.points_into = *alternate;
    draft.request.then = [this, name, target = std::string(*alternate)](Bytes) {
      shared_.topology.exchange_bound(vhost_, target, name, true);
    };
  }
  if (has_inlet)
    declare.arguments = draft.arguments =
        with_text_argument(declare.arguments, kAlternateExchange, config::inlet_of(*alternate));
  // tarry must be able to publish what has come through the inlet.
  if (shared_.inlet(vhost_, name)) declare.flags &= ~ExchangeDeclare::kInternal;
  const bool for_plugin = declare.type == kDelayedType;
  if (!shared_.rules.settings.rewrite_declares) {
    // A migration may or may not have replaced it yet, and the same declare must work for both.
    if ((has_inlet || (for_plugin && shared_.is_delayed(vhost_, name))) &&
        !publishes_.make_passive_if_exists(channel, {Question::Kind::kExchangeExists, name}, declare.flags))
      return Step::kWait;
  } else if (for_plugin) {
    if (const Step step = make_ordinary(channel, frame, draft, *delayed_type); step != Step::kGoOn) return step;
  }
  const bool passive = declare.flags & ExchangeDeclare::kPassive;
  draft.request.exchange = {.name = name,
                            .type = std::string(passive                        ? ""
                                                : declare.type == kDelayedType ? *delayed_type
                                                                               : declare.type),
                            .delayed = delayed_type.has_value(),
                            .temporary = (declare.flags & ExchangeDeclare::kAutoDelete) != 0};
  return Step::kGoOn;
}

// The plugin looks at x-delayed-type only when it creates an exchange. So a declare that has none, or another than the
// exchange's, asks no more than whether it exists.
Step ExchangeRequests::make_ordinary(Channel& channel, const proto::Frame& frame, Draft& draft, Bytes delayed_type) {
  ExchangeDeclare& declare = draft.declare;
  const std::string* known = shared_.delayed.type_of(vhost_, declare.name);
  declare.type = delayed_type;
  if (delayed_type.empty() && !known) return find_type(channel, frame, draft);
  if (delayed_type.empty()) declare.flags |= ExchangeDeclare::kPassive;
  if (delayed_type.empty() || !known || known->empty() || *known == delayed_type) return Step::kGoOn;
  // It may have been deleted by way of the broker's own address, to be declared anew.
  return publishes_.make_passive_if_exists(channel, {Question::Kind::kExchangeExists, declare.name}, declare.flags)
             ? Step::kGoOn
             : Step::kWait;
}

// A passive declare needs no permission, and so must not be what makes an exchange a delayed one.
Step ExchangeRequests::find_type(Channel& channel, const proto::Frame& frame, Draft& draft) {
  Refusal refusal{missing_delayed_type(), Reason::kPreconditionFailed};
  if (rights::can_ask_type(vhost_, draft.declare.name)) {
    const auto answer = publishes_.ask_before_request(channel, {Question::Kind::kType, draft.declare.name});
    if (!answer) return Step::kWait;
    const auto type = answer->refusal ? upstream::type_shown_by(answer->refusal->close) : std::nullopt;
    if (type) {
      draft.declare.type = draft.type = *type;
      return Step::kGoOn;
    }
    if (answer->refusal && answer->refusal->reason != Reason::kPreconditionFailed) refusal = *answer->refusal;
  }
  publishes_.refuse(frame.channel, draft.declare.name, std::move(refusal));
  return Step::kRefused;
}

void ExchangeRequests::remove(Channel& channel, const proto::Frame& frame) {
  proto::ExchangeDelete method = proto::ExchangeDelete::read(frame.payload);
  channel.awaited.push_back({Method::kExchangeDeleteOk, !(method.flags & proto::ExchangeDelete::kNowait),
                             Channel::Exchange{proto::as_declared(method.name)}});
  method.flags &= ~proto::ExchangeDelete::kNowait;
  method.write(broker_.buffer(), frame.channel);
}

bool ExchangeRequests::on_reply(proto::Channel number, const Channel::Awaited& request) {
  const Channel::Exchange& exchange = *request.exchange;
  if (request.reply == Method::kExchangeDeleteOk) {
    shared_.exchanges.deleted(vhost_, exchange.name);
    shared_.delayed.deleted(vhost_, exchange.name);
    shared_.topology.exchange_deleted(vhost_, exchange.name);
    in_use_.erase(exchange.name);
    return true;
  }
  if (!exchange.type.empty()) shared_.exchanges.has_type(vhost_, exchange.name, exchange.type);
  if (!exchange.delayed) return true;
  if (auto use = shared_.delayed.declared(vhost_, exchange.name, exchange.type, exchange.temporary))
    in_use_[exchange.name] = std::move(use);
  if (!unsettled_ || unsettled_->channel != number || channels_.at(number).awaits(Method::kExchangeDeclareOk))
    return true;
  unsettled_->declared = true;
  unsettled_->deadline = now_ + kStoreDeadlineMs;
  return false;
}

proto::Close ExchangeRequests::explain(const Channel& channel, const proto::Close& close) {
  const auto request = std::ranges::find(channel.awaited, proto::reply_to(close.cause), &Channel::Awaited::reply);
  if (request == channel.awaited.end()) return close;
  if (request->exchange && request->exchange->delayed && request->exchange->type.empty() &&
      close.code == proto::Reply::kNotFound)
    return missing_delayed_type();
  return explain_plugin_exchange(close).value_or(request->points_into ? Pointers::explain(*request->points_into, close)
                                                                      : close);
}

void ExchangeRequests::advance() {
  if (!unsettled_) return;
  const auto found = channels_.find(unsettled_->channel);
  if (found == channels_.end() || !found->second.open()) return unsettled_.reset();
  if (!unsettled_->declared || found->second.delivering()) return;
  const bool deleted_meanwhile = !shared_.delayed.type_of(vhost_, unsettled_->exchange);
  if (!deleted_meanwhile && !shared_.delayed.settled(vhost_, unsettled_->exchange))
    return publishes_.wait_for_exchanges();
  if (unsettled_->for_client) proto::write_method(client_.buffer(), unsettled_->channel, Method::kExchangeDeclareOk);
  unsettled_.reset();
}

void ExchangeRequests::tick(Millis now) {
  now_ = now;
  if (unsettled_ && unsettled_->declared && now >= unsettled_->deadline)
    publishes_.give_up("tarry cannot record a new delayed exchange, since its store has taken no writes for 30 s");
}

}  // namespace tarry::proxy
