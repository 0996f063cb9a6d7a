#include "daemon/proxy/consumers.hpp"
#include "daemon/proxy/relay.hpp"

namespace tarry::proxy {
namespace {

using proto::Close;
using proto::Frame;
using proto::FrameType;
using proto::Method;
using proto::Reply;

constexpr std::size_t kMostAwaited = 256;

[[noreturn]] void unexpected(const char* expected) {
  throw Violation{Close::because(Reply::kUnexpectedFrame, std::string("expected ") + expected + ", got another frame")};
}

}  // namespace

std::optional<std::size_t> Relay::from_client(const Frame& frame, proto::Bytes following) {
  const auto taken_if = [&](bool taken) { return taken ? frame.whole.size() : 0; };
  if (exchange_requests_.busy()) return 0;
  auto found = channels_.find(frame.channel);
  if (found != channels_.end() && !found->second.open()) {
    const bool taken = publishes_.closes().take(frame);
    if (taken || channels_.contains(frame.channel)) return taken_if(taken);
    found = channels_.end();
  }
  if (found == channels_.end()) {
    open_channel(frame);
    return frame.whole.size();
  }
  Channel& channel = found->second;

  if (channel.body_left > 0) {
    if (frame.type != FrameType::kBody) unexpected("content body");
    publishes_.body(channel, frame);
    return frame.whole.size();
  }
  if (!channel.publish.empty()) {
    if (frame.type != FrameType::kHeader) unexpected("content header");
    if (waits_for_standstill(frame)) return 0;
    const std::string method = std::move(channel.publish);
    const bool taken = publishes_.begin(channel, *proto::read_frame(method, method.size()), frame, true);
    channel.publish = taken ? "" : method;
    return taken_if(taken);
  }
  if (frame.type != FrameType::kMethod) unexpected("a method");
  return frame.method == Method::kPublish ? publish(channel, frame, following)
                                          : taken_if(method_from_client(channel, frame));
}

void Relay::open_channel(const Frame& frame) {
  if (frame.channel > login_.tune().channel_max)
    throw Violation{Close::because(
        Reply::kNotAllowed,
        fmt::format("channel {} is beyond the negotiated channel_max ({})", frame.channel, login_.tune().channel_max),
        frame.method)};
  if (frame.method != Method::kChannelOpen)
    throw Violation{Close::because(Reply::kChannelError, "expected 'channel.open'", frame.method)};
  channels_[frame.channel].await(Method::kChannelOpenOk, true);
  broker_.forward(frame.whole);
}

// The header decides what becomes of the method, and nearly always comes next.
std::optional<std::size_t> Relay::publish(Channel& channel, const Frame& frame, proto::Bytes following) {
  if (waits_for_standstill(frame)) return 0;
  const auto next = proto::read_frame(following, login_.tune().frame_max);
  if (!next) return std::nullopt;
  if (next->channel == frame.channel && next->type == FrameType::kHeader)
    return publishes_.begin(channel, frame, *next, false) ? frame.whole.size() + next->whole.size() : 0;
  // Written anew, so that padding is not kept.
  proto::Publish::read(frame.payload).write(channel.publish, frame.channel);
  return frame.whole.size();
}

bool Relay::method_from_client(Channel& channel, const Frame& frame) {
  if (frame.method == Method::kAck || frame.method == Method::kNack || frame.method == Method::kReject) {
    channel.may_have_failed = true;
    return publishes_.pass_ack(frame);
  }
  if (!publishes_.may_pass() || channel.awaited.size() >= kMostAwaited || waits_for_standstill(frame)) return false;
  switch (frame.method) {
    case Method::kTxCommit:
      return commit(channel, frame);
    case Method::kTxRollback:
      channel.transaction.clear();
      channel.uncommitted = false;
      break;
    case Method::kTxSelect:
      channel.transactional = true;
      channel.await(Method::kTxSelectOk, true);
      broker_.forward(frame.whole);
      return true;
    case Method::kConfirmSelect:
      if (!channel.ledger) channel.ledger.emplace();
      channel.await(Method::kConfirmSelectOk, proto::Reader(frame.payload).u8() % 2 == 0);
      proto::write_confirm_select(broker_.buffer(), frame.channel);
      return true;
    case Method::kExchangeDeclare:
      return exchange_requests_.declare(channel, frame);
    case Method::kExchangeDelete:
      exchange_requests_.remove(channel, frame);
      return true;
    case Method::kQueueDeclare:
      return pointers_.declare_queue(channel, frame);
    case Method::kExchangeBind:
    case Method::kExchangeUnbind:
      return pointers_.bind_exchange(channel, frame);
    case Method::kQueueBind:
    case Method::kQueueUnbind:
      pointers_.bind_queue(channel, frame);
      return true;
    case Method::kQueueDelete:
      pointers_.delete_queue(channel, frame);
      return true;
    case Method::kQos:
      pass_qos(channel, frame, broker_);
      return true;
    case Method::kConsume:
      pass_consume(channel, frame, broker_);
      return true;
    case Method::kCancel:
      pass_cancel(channel, frame, broker_);
      return true;
    case Method::kGet:
      channel.acks_by_hand |= !proto::Get::read(frame.payload).no_ack;
      break;
    case Method::kChannelClose:
      if (!publishes_.all_stored()) return false;
      publishes_.closes().client_closes(frame);
      return true;
    default:
      break;
  }
  channel.may_have_failed = true;
  broker_.forward(frame.whole);
  return true;
}

// Held publishes are stored first, so that a commit that succeeds has lost none. But the broker must not have refused
// another part of the transaction meanwhile, and a second tx.select, which changes nothing, finds that out.
bool Relay::commit(Channel& channel, const Frame& frame) {
  if (!channel.transaction.empty()) {
    if (std::exchange(channel.may_have_failed, false)) {
      proto::write_method(broker_.buffer(), frame.channel, Method::kTxSelect);
      channel.await(Method::kTxSelectOk, false);
    }
    if (!channel.awaited.empty() || !publishes_.commit_transaction(channel)) return false;
  }
  if (!publishes_.all_stored()) return false;
  channel.uncommitted = false;
  channel.await(Method::kTxCommitOk, true);
  broker_.forward(frame.whole);
  return true;
}

}  // namespace tarry::proxy
