#include "daemon/proxy/permits.hpp"

#include <utility>

#include "daemon/upstream/replies.hpp"

namespace tarry::proxy {
namespace {

using rights::Question;

Refusal brokers_refusal(const proto::Close& close) {
  if (close.code == proto::Reply::kAccessRefused) return {close, Reason::kAccessRefused};
  return {close, close.code == proto::Reply::kNotFound ? Reason::kNotFound : Reason::kPreconditionFailed};
}

// As against one that is about tarry's login or connection.
bool is_about_exchange(const Refusal& refusal) {
  return upstream::refuses_exchange_name(refusal.close) ||
         (refusal.reason == Reason::kOwnAccount && refusal.close.code == proto::Reply::kPreconditionFailed);
}

}  // namespace

Permits::Permits(const Login& login, net::Output& broker, Shared& shared, Host& host)
    : vhost_(login.vhost()),
      exchanges_(shared.exchanges),
      host_(host),
      prober_(broker, login.spare_channel(), login.tune().frame_max),
      asker_(std::make_shared<rights::Desk::Asker>([&host] { host.wake(); })) {}

std::shared_ptr<const Permit> Permits::ask(const store::Change& change, proto::Bytes encoded, bool may_ask) {
  const store::Message& message = change.message;
  const proto::Properties properties(encoded);
  const rights::Subject subject{message.lane->exchange, message.routing_key, properties, exchange_of(message.lane)};
  // Routes can tell apart what the broker does not, and send it where tarry's rights differ.
  identity_.assign(1, change.kind == store::Change::Kind::kCancel ? 'c' : 'p');
  proto::Writer(identity_).long_text(message.lane->route);
  if (message.rules().to.exchange) {
    const rights::Exchanges::Known target = exchanges_.find(vhost_, message.target_exchange());
    proto::Writer(identity_)
        .u32(target.incarnation)
        .short_text(target.keys_matter ? proto::Bytes(message.target_routing_key()) : "");
  }
  subject.write_identity(identity_);

  if (const auto* known = known_.find(identity_); known && !(*known)->refusal) return *known;
  if (!may_ask) return nullptr;
  if (const auto inquiry = learn_types(change, subject)) return inquiry->answered ? inquiry : nullptr;
  auto permit = ask_anew(change, subject);
  known_.put(identity_, permit, now_);
  return permit;
}

rights::Exchanges::Known Permits::exchange_of(const std::shared_ptr<const store::Lane>& lane) {
  if (last_.lane != lane || last_.generation != exchanges_.generation())
    last_ = {lane, exchanges_.generation(), exchanges_.find(vhost_, lane->exchange)};
  return last_.exchange;
}

// A probe with the message's own key would blank that key in a last-value exchange, so an unknown type is asked first.
// Null once that is over. Otherwise it gives the open question, or a refusal that holds for the publish too.
std::shared_ptr<const Permit> Permits::learn_types(const store::Change& change, const rights::Subject& subject) {
  using enum Inquiry::Step;
  const store::Message& message = change.message;
  const bool is_released = change.kind != store::Change::Kind::kCancel;
  if (inquiry_.lane != message.lane) inquiry_ = {message.lane};
  const auto unknown = [&](proto::Bytes exchange) { return exchanges_.find(vhost_, exchange).ask_type; };
  for (;;) {
    if (inquiry_.open && !inquiry_.open->answered) return inquiry_.open;
    std::shared_ptr<const Permit> last = std::exchange(inquiry_.open, nullptr);
    if (last && last->refusal && !goes_on_after(*last->refusal, is_released)) {
      inquiry_ = {};
      return last;
    }
    switch (inquiry_.step = static_cast<Inquiry::Step>(static_cast<int>(inquiry_.step) + 1)) {
      case kMayWrite:
        if (subject.known.ask_type) inquiry_.open = ask(Question({subject.exchange, "", {}, {false}}));
        break;
      case kOfClient:
        if (unknown(subject.exchange)) inquiry_.open = ask({Question::Kind::kType, subject.exchange});
        break;
      case kOfAccount:
        if (unknown(subject.exchange)) inquiry_.open = ask_account_for_type(subject.exchange);
        break;
      case kOfTarget:
        if (is_released && message.rules().to.exchange && unknown(message.target_exchange()))
          inquiry_.open = ask_account_for_type(message.target_exchange());
        break;
      default:
        inquiry_ = {};
        return nullptr;
    }
  }
}

bool Permits::goes_on_after(const Refusal& refusal, bool is_released) const {
  if (inquiry_.step == Inquiry::Step::kMayWrite) return upstream::refuses_routing_key(refusal.close);
  if (inquiry_.step == Inquiry::Step::kOfClient) return !is_tarrys_own(refusal.reason);
  return !is_released || is_about_exchange(refusal);
}

std::shared_ptr<const Permit> Permits::ask_account_for_type(proto::Bytes exchange) {
  const auto permit = std::make_shared<Permit>();
  std::string identity;
  proto::Writer(identity).short_text(exchange);
  const auto reply = [this, permit, name = std::string(exchange)](const std::optional<Refusal>& refusal) {
    *permit = {true, refusal};
    if (refusal && upstream::refuses_exchange_name(refusal->close)) exchanges_.has_type(vhost_, name, "");
  };
  desk_has_questions_ = true;
  desk().ask(std::move(identity), {Question::Kind::kType, exchange}, reply, asker_);
  return permit;
}

std::shared_ptr<Permit> Permits::ask_anew(const store::Change& change, const rights::Subject& subject) {
  Question question(subject);
  if (!prober_.can_ask(question))
    return std::make_shared<Permit>(Permit{
        true,
        Refusal::of_publish(Reason::kTooLarge, "headers CC and BCC are too large for this connection's frame_max")});
  return ask_client(std::move(question), own_question(change));
}

std::shared_ptr<const Permit> Permits::ask_for_default_exchange() {
  return ask(Question({"", "", {}, exchanges_.find(vhost_, "")}));
}

std::shared_ptr<Permit> Permits::ask_client(Question question, std::optional<OwnQuestion> own) {
  if (prober_.idle()) heard_at_ = now_;
  auto permit = std::make_shared<Permit>();
  auto answer = [this, permit, exchange = question.kind == Question::Kind::kQueueExists ? "" : question.exchange,
                 own = std::move(own)](const rights::Verdict& verdict) mutable {
    if (verdict) {
      *permit = {true, no_room_.value_or(brokers_refusal(*verdict))};
      exchanges_.note_refusal(vhost_, exchange, *verdict);
    } else if (own && !desk().allowed(own->identity)) {
      ask_own_account(permit, std::move(*own));
    } else {
      permit->answered = true;
    }
  };
  prober_.ask(std::move(question), std::move(answer));
  return permit;
}

// A cancel is never released, so it needs nothing of tarry's account.
std::optional<Permits::OwnQuestion> Permits::own_question(const store::Change& change) const {
  if (change.kind == store::Change::Kind::kCancel) return std::nullopt;
  const store::Message& message = change.message;
  const proto::Properties properties(message.properties);
  const rights::Subject subject{message.target_exchange(), message.target_routing_key(), properties,
                                exchanges_.find(vhost_, message.target_exchange())};
  OwnQuestion own{{}, Question(subject)};
  subject.write_identity(own.identity);
  return own;
}

void Permits::ask_own_account(const std::shared_ptr<Permit>& permit, OwnQuestion own) {
  desk_has_questions_ = true;
  desk().ask(
      std::move(own.identity), std::move(own.question), [permit](const auto& refusal) { *permit = {true, refusal}; },
      asker_);
}

void Permits::ask_for_room() {
  room_ = Room::kAsking;
  desk_has_questions_ = true;
  desk().ask_for_room(
      [this](const std::optional<Refusal>& refusal) {
        room_ = refusal ? Room::kUnknown : Room::kThere;
        no_room_ = refusal;
        if (refusal) prober_.refuse_all(refusal->close);
        no_room_.reset();
      },
      asker_);
}

void Permits::flush() {
  if (prober_.needs_channel() && room_ == Room::kUnknown) ask_for_room();
  if (room_ == Room::kThere) {
    room_ = Room::kUnknown;
    prober_.open();
  }
  if (!prober_.needs_channel()) prober_.flush();
  if (std::exchange(desk_has_questions_, false)) desk().flush();
}

void Permits::on_frame(const proto::Frame& frame) {
  heard_at_ = now_;
  prober_.on_frame(frame);
}

void Permits::tick(Millis now, Hindrances hindrances) {
  now_ = now;
  if (prober_.idle() || hindrances.broker_blocks) heard_at_ = now;
  if (!hindrances.deliveries_unread) known_.expire(now);
}

rights::Desk& Permits::desk() {
  if (!desk_) desk_ = host_.desk_for(vhost_);
  return *desk_;
}

}  // namespace tarry::proxy
