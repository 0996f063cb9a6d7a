#include "daemon/proxy/permits.hpp"

#include <utility>

namespace tarry::proxy {
namespace {

using upstream::Question;

constexpr Millis kRememberMs = 3000;
constexpr std::size_t kMostRemembered = 4096;

std::string_view reason_for(proto::Reply code) {
  if (code == proto::Reply::kAccessRefused) return "access_refused";
  return code == proto::Reply::kNotFound ? "not_found" : "precondition_failed";
}

}  // namespace

std::shared_ptr<const Permit> Permits::ask(const store::Change& change, proto::Bytes encoded, Millis now,
                                           bool may_ask) {
  if (std::exchange(exchanges_deleted_, shared_.exchanges_deleted) != shared_.exchanges_deleted ||
      known_.size() >= kMostRemembered)
    known_.clear();
  if (!asking_since_) asking_since_ = now;

  const store::Message& message = change.message;
  const proto::Properties properties(encoded);
  // Routes can tell apart what the broker does not, and send it where tarry's rights differ.
  identity_.assign(1, change.kind == store::Change::Kind::kCancel ? 'c' : 'p');
  proto::Writer(identity_).long_text(message.lane->route);
  Question::write_identity(identity_, message.lane->exchange, message.routing_key, properties);
  if (message.rules().to.exchange) identity_ += message.target_routing_key();

  std::shared_ptr<Permit>& permit = known_[identity_];
  if (!permit || permit->refusal) permit = may_ask ? ask_anew(change, properties) : nullptr;
  return permit;
}

std::shared_ptr<Permit> Permits::ask_anew(const store::Change& change, const proto::Properties& properties) {
  const store::Message& message = change.message;
  Question question = Question::about(message.lane->exchange, message.routing_key, properties);
  if (!prober_.can_ask(question)) {
    const auto why = proto::Close::because(proto::Reply::kPreconditionFailed,
                                           "headers CC and BCC are too large for this connection's frame_max",
                                           proto::Method::kPublish);
    return std::make_shared<Permit>(Permit{0, intake::Refusal{why, "too_large"}});
  }
  auto permit = std::make_shared<Permit>(Permit{1});
  // The client's own refusal is the one that it would have got from the broker, so it wins.
  prober_.ask(std::move(question), [permit](const auto& verdict) {
    --permit->unanswered;
    if (verdict) permit->refusal = {*verdict, reason_for(verdict->code)};
  });
  if (change.kind == store::Change::Kind::kCancel) return permit;
  ++permit->unanswered;
  for_own_account_.push_back(
      {Question::about(message.target_exchange(), message.target_routing_key(), proto::Properties(message.properties)),
       [permit](const auto& verdict) {
         --permit->unanswered;
         if (verdict && !permit->refusal) permit->refusal = {*verdict, "own_account"};
       }});
  return permit;
}

void Permits::flush() {
  prober_.flush();
  if (!for_own_account_.empty()) host_.ask_own_account(vhost_, std::exchange(for_own_account_, {}));
}

void Permits::tick(Millis now) {
  if (asking_since_ && now - *asking_since_ >= kRememberMs) forget();
}

void Permits::forget() {
  known_ = {};
  prober_.renew();
  // Questions that are still to be sent will open the channel again.
  if (prober_.idle()) asking_since_.reset();
}

}  // namespace tarry::proxy
