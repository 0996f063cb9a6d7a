#include "daemon/proxy/pointers.hpp"

#include "daemon/upstream/replies.hpp"

namespace tarry::proxy {
namespace {

using proto::Bytes;
using proto::Frame;
using proto::Method;
using proto::QueueDeclare;
using proto::Reply;
using rights::Question;

constexpr Bytes kDeadLetterExchange = "x-dead-letter-exchange";
// Longer than a reader takes to try again.
constexpr Millis kInletPatienceMs = 5000;

}  // namespace

Pointers::~Pointers() {
  for (const std::string& queue : exclusive_queues_) shared_.topology.queue_deleted(vhost_, queue);
}

bool Pointers::declare_queue(Channel& channel, const Frame& frame) {
  QueueDeclare declare = QueueDeclare::read(frame.payload);
  Channel::Awaited request{Method::kQueueDeclareOk, !(declare.flags & QueueDeclare::kNowait)};
  std::string arguments;
  if (!(declare.flags & QueueDeclare::kPassive)) {
    const auto target = text_argument(declare.arguments, kDeadLetterExchange);
    if (const Step step = target ? check(frame, *target, {}) : Step::kGoOn; step != Step::kGoOn)
      return step == Step::kRefused;
    if (target && shared_.inlet(vhost_, *target)) {
      // A migration may or may not have recreated it yet, and the same declare must work for both.
      if (!shared_.rules.settings.rewrite_declares && !declare.name.empty() &&
          !publishes_.make_passive_if_exists(channel, {Question::Kind::kQueueExists, declare.name}, declare.flags))
        return false;
      declare.arguments = arguments =
          with_text_argument(declare.arguments, kDeadLetterExchange, config::inlet_of(*target));
    }
    request.points_into = target;
    request.then = [this, target = request.points_into,
                    exclusive = declare.flags & QueueDeclare::kExclusive](Bytes reply) {
      const Bytes queue = proto::QueueDeclareOk::read(reply).name;
      if (!target) return shared_.topology.queue_deleted(vhost_, queue);
      shared_.topology.queue_declared(vhost_, queue, *target);
      if (exclusive) exclusive_queues_.emplace(queue);
    };
  }
  channel.awaited.push_back(std::move(request));
  declare.flags &= ~QueueDeclare::kNowait;
  declare.write(broker_.buffer(), frame.channel);
  return true;
}

void Pointers::delete_queue(Channel& channel, const Frame& frame) {
  proto::QueueDelete method = proto::QueueDelete::read(frame.payload);
  channel.await(Method::kQueueDeleteOk, !(method.flags & proto::QueueDelete::kNowait),
                [this, queue = proto::as_declared(method.name)](Bytes) {
                  shared_.topology.queue_deleted(vhost_, queue);
                  exclusive_queues_.erase(queue);
                });
  method.flags &= ~proto::QueueDelete::kNowait;
  method.write(broker_.buffer(), frame.channel);
}

void Pointers::bind_queue(Channel& channel, const Frame& frame) {
  proto::Bind bind = proto::Bind::read(frame);
  channel.await(proto::reply_to(bind.method), !std::exchange(bind.nowait, false),
                [this, queue = std::string(bind.destination), exchange = std::string(bind.source),
                 bound = frame.method == Method::kQueueBind](Bytes) {
                  shared_.topology.queue_bound(vhost_, queue, exchange, bound);
                });
  bind.write(broker_.buffer(), frame.channel);
}

bool Pointers::bind_exchange(Channel& channel, const Frame& frame) {
  proto::Bind bind = proto::Bind::read(frame);
  const std::string target = proto::as_declared(bind.destination), source = proto::as_declared(bind.source);
  const bool binds = frame.method == Method::kExchangeBind;
  if (const Step step = binds ? check(frame, target, {source}) : Step::kGoOn; step != Step::kGoOn)
    return step == Step::kRefused;
  bool has_inlet = shared_.inlet(vhost_, target);
  if (has_inlet && binds) {
    const auto exists = publishes_.ask_before_request(channel, {Question::Kind::kExchangeExists, target});
    if (!exists) return false;
    has_inlet = !exists->refusal || exists->refusal->reason != Reason::kNotFound;  // else the broker refuses the bind
  }
  channel
      .await(proto::reply_to(bind.method), !std::exchange(bind.nowait, false),
             [=, this](Bytes) { shared_.topology.exchange_bound(vhost_, target, source, binds); })
      .points_into = target;
  if (has_inlet) {
    const std::string inlet = config::inlet_of(target);
    proto::Bind to_inlet = bind;
    to_inlet.destination = inlet;
    to_inlet.write(broker_.buffer(), frame.channel);
    // The same binding from before there was an inlet would double every message.
    bind.method = Method::kExchangeUnbind;
    channel.await(proto::reply_to(bind.method), false);
  }
  bind.write(broker_.buffer(), frame.channel);
  return true;
}

Step Pointers::check(const Frame& request, Bytes target, const Source& source) {
  const Shared::Inlet* inlet = shared_.inlet(vhost_, target);
  // Until it is declared, the broker would drop what is sent to it.
  const bool missing = inlet && !inlet->declared;
  if (missing && !waiting_since_) waiting_since_ = now_;
  if (missing && now_ - *waiting_since_ < kInletPatienceMs) return Step::kWait;
  waiting_since_.reset();
  if (missing) {
    refuse(
        request, target,
        fmt::format("tarry has not been able to declare the inlet '{}': {}", config::inlet_of(target), inlet->error));
    return Step::kRefused;
  }
  if (!shared_.delayed.type_of(vhost_, target) || !needs_inlet(target) || !passes_delays(source)) return Step::kGoOn;
  refuse_for_want_of_inlet(request, target);
  return Step::kRefused;
}

bool Pointers::refuse_if_pointed_at(const Frame& request, Bytes exchange) {
  if (shared_.delayed.type_of(vhost_, exchange) || !needs_inlet(exchange)) return false;
  const bool early = (passes_delays({}) && shared_.topology.gets_dead_letters(vhost_, exchange)) ||
                     std::ranges::any_of(shared_.topology.sources_of(vhost_, exchange),
                                         [&](Bytes source) { return passes_delays({source}); });
  if (early) refuse_for_want_of_inlet(request, exchange);
  return early;
}

// The plugin's own exchange holds whatever reaches it.
bool Pointers::needs_inlet(Bytes target) const {
  const config::Route* route = shared_.rules.router.find(vhost_, target, "", true);
  return shared_.rules.settings.rewrite_declares && !shared_.inlet(vhost_, target) && (!route || route->hold);
}

// Whether messages can come from there with a delay that they have not had yet.
bool Pointers::passes_delays(const Source& source) const {
  const bool delayed = source.delayed || (source.name && shared_.is_delayed(vhost_, *source.name));
  return shared_.rules.router.passes_some(vhost_, source.name, delayed);
}

void Pointers::refuse_for_want_of_inlet(const Frame& request, Bytes target) {
  refuse(request, target,
         fmt::format("dead letters and bindings into a delayed exchange would not be held. Give tarry the route {}",
                     inlet_route(vhost_, target)));
}

void Pointers::refuse(const Frame& request, Bytes target, Bytes why) {
  publishes_.refuse(request.channel, target,
                    {proto::Close::because(Reply::kPreconditionFailed, why, request.method), Reason::kNeedsInlet});
}

proto::Close Pointers::explain(Bytes target, const proto::Close& close) {
  const std::string inlet = "'" + config::inlet_of(target) + "'";
  const auto with_cure = [&](Bytes cure) {
    return proto::Close::because(close.code, fmt::format("{}: {}", cure, upstream::detail_of(close)), close.cause);
  };
  if (upstream::says(close, Reply::kAccessRefused, inlet))
    return with_cure("tarry points this at an inlet, so give the user write permission on that too");
  if (upstream::says(close, Reply::kPreconditionFailed, "received " + inlet))
    return with_cure("it was made before tarry had this inlet; run tarry migrate --apply, or delete it");
  if (upstream::says(close, Reply::kPreconditionFailed, "current is " + inlet))
    return with_cure("it points at an inlet that has no route; give tarry that route again, or delete it");
  return close;
}

}  // namespace tarry::proxy
