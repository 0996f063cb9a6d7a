#include "daemon/proxy/publishes.hpp"

#include "daemon/release/sender.hpp"

namespace tarry::proxy {
namespace {

using proto::Close;
using proto::Method;
using proto::Reply;
using store::Change;

constexpr std::size_t kMostUncheckedBytes = 1 << 20;
// A client that keeps no more than this is served even when others have used up max_total_buffer.
constexpr std::int64_t kAlwaysAllowedBytes = 256 << 10;

intake::Refusal refusal(Reply code, std::string_view reason, const std::string& text) {
  return {Close::because(code, text, Method::kPublish), reason};
}

}  // namespace

bool Publishes::begin(Channel& channel, const proto::Frame& method, const proto::Frame& header_frame,
                      bool copy_method) {
  const proto::Publish publish = proto::Publish::read(method.payload);
  const proto::ContentHeader header = proto::ContentHeader::read(header_frame.payload);
  // The broker refuses `immediate` by closing the connection.
  intake::Decision decision = publish.immediate
                                  ? intake::Pass{}
                                  : intake::decide({login_.vhost(), publish.exchange, publish.routing_key, header},
                                                   shared_.rules, host_.now_us(), last_lane_);
  channel.passing = std::holds_alternative<intake::Pass>(decision);
  if (channel.passing) {
    if (!may_pass()) return false;
    if (channel.ledger) channel.ledger->note_passed();
    channel.may_have_failed = true;
    copy_method ? void(broker_.buffer().append(method.whole)) : broker_.forward(method.whole);
    broker_.forward(header_frame.whole);
  } else if (!channel.awaits_only_declares() || unchecked_bytes_ >= kMostUncheckedBytes) {
    return false;
  } else if (auto* hold = std::get_if<intake::Hold>(&decision)) {
    if (!begin_held(channel, method.channel, *hold, header)) return false;
  } else {
    refuse(method.channel, publish.exchange, std::get<intake::Refusal>(std::move(decision)));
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
  if (auto refused = over_limit(hold.change, bytes)) {
    // What waits only for the broker's answer will soon make room.
    if (!unchecked_.empty()) return false;
    refuse(number, message.lane->exchange, std::move(*refused));
    return true;
  }
  // A question could overtake a declare. But some frameworks declare before each publish, and a known yes need not
  // wait.
  auto permit = permits_.ask(hold.change, header.properties, now_, channel.awaited.empty());
  if (!permit) return false;
  message.body.reserve(body_size);
  channel.held = {number, std::move(hold), std::move(permit), Charge(buffered_bytes_, shared_.buffered_bytes, bytes)};
  if (header.body_size == 0) finish(channel);
  return true;
}

bool Publishes::must_wait(bool cancels) {
  blocked_ = shared_.gate.closed && (!cancels || shared_.gate.closed_to_cancels);
  return blocked_ || closes_.waiting() || commits_.full() || host_.store_is_full();
}

std::optional<intake::Refusal> Publishes::over_limit(const Change& change, std::int64_t bytes) const {
  const config::Settings& settings = shared_.rules.settings;
  const store::Lane& lane = *change.message.lane;
  if (change.kind != Change::Kind::kCancel && shared_.gate.is_parked_full(lane))
    return refusal(Reply::kPreconditionFailed, "max_parked",
                   "tarry has max_parked bytes parked for this exchange: release or cancel them (tarry list --state "
                   "parked); exchange '" +
                       lane.exchange + "'");
  if (change.message.properties.size() + release::kHeaderGrowth > login_.brokers_frame_max())
    return refusal(Reply::kPreconditionFailed, "too_large",
                   "with x-delay-id added, the message's headers would not fit the broker's frame_max");
  if (buffered_bytes_ + bytes > settings.max_client_buffer)
    return refusal(Reply::kContentTooLarge, "buffer_limit",
                   "this connection's half-sent and uncommitted delayed messages exceed tarry's max_client_buffer: "
                   "commit more often");
  if (shared_.buffered_bytes + bytes > settings.max_total_buffer && buffered_bytes_ + bytes > kAlwaysAllowedBytes)
    return refusal(
        Reply::kContentTooLarge, "buffer_limit",
        "all clients' half-sent and uncommitted delayed messages exceed tarry's max_total_buffer: try again later");
  return std::nullopt;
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
  if (unchecked_.empty() && held.permit->unanswered == 0 && !held.permit->refusal) {
    accept(held);
  } else {
    unchecked_bytes_ += held.hold.change.message.footprint();
    unchecked_.push_back(std::move(held));
  }
  channel.held.reset();
}

void Publishes::refuse(proto::Channel number, proto::Bytes exchange, intake::Refusal refusal) {
  Held held{number, {}, std::make_shared<Permit>(Permit{0, std::move(refusal)})};
  held.hold.change.message.lane = std::make_shared<store::Lane>(store::Lane{login_.vhost(), std::string(exchange)});
  unchecked_bytes_ += held.hold.change.message.footprint();
  unchecked_.push_back(std::move(held));
  advance();
}

void Publishes::advance() {
  for (; !unchecked_.empty() && unchecked_.front().permit->unanswered == 0; unchecked_.pop_front()) {
    Held& held = unchecked_.front();
    unchecked_bytes_ -= held.hold.change.message.footprint();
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

// A consumer that publishes a retry with no confirm may ack the original on another channel before it hears of the
// refusal. The broker's own refusals are no different, but tarry must add no new way to lose both.
bool Publishes::could_lose_original(const Held& held) const {
  const std::string_view reason = held.permit->refusal->reason;
  const Channel& channel = channels_.at(held.channel);
  if (channel.ledger || (reason != "max_parked" && reason != "buffer_limit" && reason != "own_account")) return false;
  return std::ranges::any_of(
      channels_, [&](const auto& other) { return other.first != held.channel && other.second.has_received; });
}

void Publishes::close_refused(const Held& held) {
  const Close& close = held.permit->refusal->close;
  const store::Lane& lane = *held.hold.change.message.lane;
  shared_.events.refused(lane.vhost, lane.exchange, held.permit->refusal->reason);
  shared_.refusals.warn(now_, [&] {
    return fmt::format("refused user '{}' at {} on exchange '{}' in vhost '{}': {}", login_.user(),
                       login_.peer().address, lane.exchange, lane.vhost, close.text);
  });
  // That code is for connections alone.
  if (close.code == Reply::kConnectionForced || could_lose_original(held)) {
    broken_ = close;
    return;
  }
  channels_.at(held.channel).refused = true;
  closes_.tarry_closes(held.channel, close);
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

void Publishes::tick(Millis now) {
  now_ = now;
  permits_.tick(now);
}

}  // namespace tarry::proxy
