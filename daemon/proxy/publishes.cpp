#include "daemon/proxy/publishes.hpp"

#include "daemon/proxy/admission.hpp"

namespace tarry::proxy {
namespace {

using proto::Close;
using proto::Reply;
using store::Change;

constexpr std::size_t kMostUncheckedBytes = 1 << 20;

}  // namespace

bool Publishes::begin(Channel& channel, const proto::Frame& method, const proto::Frame& header_frame,
                      bool copy_method) {
  const proto::Publish publish = proto::Publish::read(method.payload);
  const proto::ContentHeader header = proto::ContentHeader::read(header_frame.payload);
  const std::string& vhost = login_.vhost();
  const bool delayed = shared_.delayed.is_delayed(vhost, publish.exchange) || shared_.inlet(vhost, publish.exchange);
  // The broker refuses `immediate` by closing the connection. What is sent to an inlet is held when it is read there.
  intake::Decision decision = publish.immediate || shared_.is_an_inlet(vhost, publish.exchange)
                                  ? intake::Pass{}
                                  : intake::decide({vhost, publish.exchange, publish.routing_key, header, delayed},
                                                   shared_.rules, host_.now_us(), last_lane_);
  const auto* pass = std::get_if<intake::Pass>(&decision);
  if (pass && pass->only_if_ordinary && !shared_.delayed.up_to_date()) {
    blocked_ = shared_.gate.closed.has_value();
    wait_for_exchanges();
    return false;
  }
  channel.passing = pass != nullptr;
  refuse_if_ambiguous(publish, decision);
  if (!add_reply_address(channel, method.channel, decision)) return false;
  if (channel.passing) {
    if (!may_pass()) return false;
    if (channel.ledger) channel.ledger->note_passed();
    channel.may_have_failed = channel.may_be_unrouted = true;
    channel.uncommitted = channel.transactional;
    copy_method ? void(broker_.buffer().append(method.whole)) : broker_.forward(method.whole);
    broker_.forward(header_frame.whole);
  } else if (!channel.may_hold() || unchecked_bytes_ >= kMostUncheckedBytes) {
    return false;
  } else if (auto* hold = std::get_if<intake::Hold>(&decision)) {
    if (!begin_held(channel, method.channel, *hold, header)) return false;
  } else {
    refuse(method.channel, publish.exchange, std::get<Refusal>(std::move(decision)));
  }
  channel.body_left = header.body_size;
  return true;
}

bool Publishes::begin_held(Channel& channel, proto::Channel number, intake::Hold& hold,
                           const proto::ContentHeader& header) {
  store::Message& message = hold.change.message;
  const bool cancels = hold.change.kind == Change::Kind::kCancel;
  if (must_wait(cancels)) return false;

  const std::size_t body_size = cancels ? 0 : header.body_size;
  const auto bytes = static_cast<std::int64_t>(message.footprint() + body_size);
  if (auto refused = over_limit(hold.change, {bytes, buffered_bytes_, login_.brokers_frame_max()}, shared_)) {
    // What waits only for the broker's answer will soon make room.
    if (!unchecked_.empty()) return false;
    refuse(number, message.lane->exchange, std::move(*refused));
    return true;
  }
  // A question could overtake a declare. But some frameworks declare before each publish, and a known yes need not
  // wait.
  auto permit = permits_.ask(hold.change, header.properties, !channel.awaits(proto::Method::kExchangeDeclareOk));
  if (!permit) return false;
  message.body.reserve(body_size);
  channel.held = {number, std::move(hold), std::move(permit), Charge(buffered_bytes_, shared_.buffered_bytes, bytes),
                  cancels ? header.properties.size() : 0};
  if (header.body_size == 0) finish(channel);
  return true;
}

// With the plugin, its delay would begin when it is rejected or expires. tarry's default is to delay it now.
void Publishes::refuse_if_ambiguous(const proto::Publish& publish, intake::Decision& decision) {
  const auto* hold = std::get_if<intake::Hold>(&decision);
  if (!hold || !hold->plugin_would_pass) return;
  const Topology::Delayed delayed{[this](proto::Bytes name) { return shared_.is_delayed(login_.vhost(), name); },
                                  shared_.delayed.generation() + shared_.reloads};
  const std::string* later =
      shared_.topology.delayed_after_death(login_.vhost(), publish.exchange, publish.routing_key, delayed);
  if (!later) return;
  decision = Refusal::of_publish(
      Reason::kNeedsInlet,
      fmt::format("x-delay is ambiguous: to wait after dead-lettering, use the routes {{hold: false}} and {}",
                  inlet_route(login_.vhost(), *later)));
}

bool Publishes::make_passive_if_exists(Channel& channel, rights::Question question, std::uint8_t& flags) {
  static_assert(proto::QueueDeclare::kPassive == proto::ExchangeDeclare::kPassive);
  const auto answer = ask_before_request(channel, std::move(question));
  if (answer && !answer->refusal) flags |= proto::QueueDeclare::kPassive;
  return answer != nullptr;
}

std::shared_ptr<const Permit> Publishes::ask_before_request(Channel& channel, rights::Question question) {
  if (!channel.asked && channel.awaited.empty()) channel.asked = permits_.ask(std::move(question));
  return channel.asked && channel.asked->answered ? std::exchange(channel.asked, nullptr) : nullptr;
}

// Returns false if it must wait. It may turn the decision into a refusal.
bool Publishes::add_reply_address(Channel& channel, proto::Channel number, intake::Decision& decision) {
  auto* hold = std::get_if<intake::Hold>(&decision);
  if (!hold || !hold->needs_reply_address) return true;
  const auto refuse_it = [&](const std::string& need) {
    decision =
        Refusal::of_publish(Reason::kBadHeader, "a delayed publish with reply_to amq.rabbitmq.reply-to needs " + need);
    return true;
  };
  if (const auto& address = channel.reply_address.known()) {
    proto::Properties properties(hold->change.message.properties);
    properties.set(proto::Property::kReplyTo, *address);
    hold->change.message.properties = properties.encoded();
    return true;
  }
  if (channel.transactional) return refuse_it("a channel with no transactions");
  if (channel.reply_address.asking() || !may_pass()) return false;
  if (!channel.asked) channel.asked = permits_.ask_for_default_exchange();
  if (!channel.asked->answered) return false;
  if (channel.asked->refusal)
    return refuse_it("write permission on the default exchange: " + channel.asked->refusal->close.text);
  channel.asked.reset();
  if (channel.ledger) channel.ledger->note_tarrys_own();
  channel.reply_address.ask(broker_, number);
  return false;
}

bool Publishes::must_wait(bool cancels) {
  blocked_ = shared_.gate.closed && (!cancels || shared_.gate.closed_to_cancels);
  return blocked_ || closes_.waiting() || commits_.full() || host_.store_is_full();
}

void Publishes::body(Channel& channel, const proto::Frame& frame) {
  if (frame.payload.size() > channel.body_left)
    throw Violation{Close::because(Reply::kFrameError, "the body is longer than its header said")};
  channel.body_left -= frame.payload.size();
  if (channel.passing) broker_.forward(frame.whole);
  if (channel.error && channel.body_left == 0) closes_.broker_closes(frame.channel, *channel.error);
  if (!channel.held) return;
  Change& change = channel.held->hold.change;
  if (change.kind != Change::Kind::kCancel) change.message.body.append(frame.payload);
  if (channel.body_left == 0) finish(channel);
}

void Publishes::finish(Channel& channel) {
  Held& held = *channel.held;
  if (unchecked_.empty() && held.permit->answered && !held.permit->refusal) {
    accept(held);
  } else {
    unchecked_bytes_ += held.bytes();
    unchecked_.push_back(std::move(held));
  }
  channel.held.reset();
}

void Publishes::refuse(proto::Channel number, proto::Bytes exchange, Refusal refusal) {
  Held held{number, {}, std::make_shared<Permit>(Permit{true, std::move(refusal)})};
  held.hold.change.message.lane = std::make_shared<store::Lane>(store::Lane{login_.vhost(), std::string(exchange)});
  unchecked_bytes_ += held.bytes();
  unchecked_.push_back(std::move(held));
  advance();
}

void Publishes::advance() {
  for (; !unchecked_.empty() && unchecked_.front().permit->answered; unchecked_.pop_front()) {
    Held& held = unchecked_.front();
    unchecked_bytes_ -= held.bytes();
    if (channels_.at(held.channel).refused || broken_) continue;
    held.permit->refusal ? close_refused(held) : accept(held);
  }
}

void Publishes::accept(Held& held) {
  Channel& channel = channels_.at(held.channel);
  if (held.hold.held_before) shared_.events.count(Count::kHeldAgain, *held.hold.change.message.lane, 1);
  if (channel.transactional) return channel.transaction.push_back(std::move(held));
  if (channel.ledger) channel.ledger->note_held();
  commits_.add(std::move(held.hold.change), channel.ledger ? std::optional(held.channel) : std::nullopt);
}

void Publishes::close_refused(const Held& held) {
  const Refusal& refusal = *held.permit->refusal;
  report(refusal, held.hold.change.message.lane->exchange);
  if (closes_connection(refusal, held.channel, channels_)) {
    broken_ = refusal.close;
    return;
  }
  channels_.at(held.channel).refused = true;
  closes_.tarry_closes(held.channel, refusal.close);
}

void Publishes::report(const Refusal& refusal, proto::Bytes exchange) {
  shared_.events.refused(login_.vhost(), exchange, refusal.reason);
  shared_.refusals.warn(now_, [&] {
    return fmt::format("refused user '{}' at {} on exchange '{}' in vhost '{}': {}", login_.user(),
                       login_.peer().address, exchange, login_.vhost(), refusal.close.text);
  });
}

// It may be the ack of a message whose delayed retry is not yet on disk, or has been refused.
bool Publishes::pass_ack(const proto::Frame& frame) {
  if (!all_checked() || commits_.full()) return false;
  commits_.empty() ? broker_.forward(frame.whole) : commits_.then_send(frame.whole);
  return true;
}

bool Publishes::commit_transaction(Channel& channel) {
  if (must_wait(false)) return false;
  for (Held& held : std::exchange(channel.transaction, {})) commits_.add(std::move(held.hold.change), std::nullopt);
  return true;
}

void Publishes::flush() {
  advance();
  permits_.flush();
  commits_.flush();
  if (all_stored()) closes_.proceed();
}

void Publishes::abandon_unchecked() {
  unchecked_.clear();
  unchecked_bytes_ = 0;
}

void Publishes::tick(Millis now, Permits::Hindrances hindrances) {
  now_ = now;
  permits_.tick(now, hindrances);
  if (!permits_.overdue()) return;
  give_up(hindrances.deliveries_unread
              ? "tarry cannot check a delayed publish while this connection leaves more than max_client_buffer of "
                "deliveries unread: read them, or lower the prefetch"
              : "the broker has not answered tarry's check of a delayed publish for 30 s: it may be holding this "
                "connection back behind a stuck queue");
}

void Publishes::give_up(proto::Bytes why) {
  if (broken_) return;
  const auto refusal = Refusal::of_publish(Reason::kNoAnswer, why, Reply::kConnectionForced);
  report(refusal, "");
  broken_ = refusal.close;
}

void Publishes::wait_for_exchanges() {
  if (exchanges_waiter_) return;
  exchanges_waiter_ = std::make_shared<storage::DelayedExchanges::Waiter>([this] {
    exchanges_waiter_.reset();
    host_.wake();
  });
  shared_.delayed.wait(exchanges_waiter_);
}

}  // namespace tarry::proxy
