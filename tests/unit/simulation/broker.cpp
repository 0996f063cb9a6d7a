#include "tests/unit/simulation/broker.hpp"

#include <algorithm>

namespace tarry::simulation {

using enum proto::Method;
using proto::Reply;

BrokerConnection::BrokerConnection(Broker& broker, std::shared_ptr<Pipe> pipe)
    : broker_(broker), dice_(broker.dice), pipe_(std::move(pipe)) {
  proto::Start{"", "PLAIN EXTERNAL", "en_US"}.write(pipe_->to_tarry);
}

void BrokerConnection::read(std::size_t most) {
  pipe_->serve_peer(most, tune_.frame_max, [&](const proto::Frame& frame) {
    if (frame.channel == 0) return on_connection_method(frame);
    if (closing_) return;
    Channel& channel = channels_[frame.channel];
    channel.number = frame.channel;
    auto command = channel.assembler.take(frame);
    if (!command) return;
    if (command->method == kPublish) broker_.witness.arrived(own_, *command);
    channel.commands.push_back(std::move(*command));
  });
  if (!pipe_->tarry_gone || !pipe_->to_peer.empty() || pipe_->peer_gone) return;
  finish_work();
  pipe_->peer_gone = true;
}

void BrokerConnection::on_connection_method(const proto::Frame& frame) {
  std::string& out = pipe_->to_tarry;
  if (frame.method == kCloseOk) {
    expect(closing_, "a stray connection.close-ok");
    pipe_->peer_gone = true;
  } else if (frame.method == kClose) {
    finish_work();
    proto::write_method(out, 0, kCloseOk);
    pipe_->peer_gone = true;
  } else if (closing_) {
    return;
  } else if (frame.method == kStartOk) {
    own_ = proto::StartOk::read(frame.payload).response.find(kOwnUser) == 1;
    kBrokersTune.write(out, kTune);
  } else if (frame.method == kTuneOk) {
    tune_ = proto::Tune::read(frame.payload);
    expect(tune_.channel_max > 0 && tune_.channel_max <= kBrokersTune.channel_max &&
               tune_.frame_max >= proto::kMinFrameMax && tune_.frame_max <= kBrokersTune.frame_max,
           "tune-ok is beyond the broker's limits");
  } else {
    expect(frame.method == kOpen || frame.method == kUpdateSecret, "an unknown method on channel 0");
    proto::write_method(out, 0, frame.method == kOpen ? kOpenOk : kUpdateSecretOk);
  }
}

void BrokerConnection::force_close() {
  if (pipe_->peer_gone || std::exchange(closing_, true)) return;
  channels_.clear();
  proto::Close::because(Reply::kConnectionForced, "broker forced connection closure").write(pipe_->to_tarry, 0);
}

void BrokerConnection::work() {
  if (channels_.empty() || pipe_->peer_gone) return;
  Channel& channel = dice_.pick(channels_).second;
  for (std::size_t count = dice_.below(8); count > 0 && !channel.commands.empty(); --count) run_next(channel);
  if (dice_.one_in(2)) confirm_some(channel);
  if (channel.jobs_left > 0 && dice_.one_in(3)) deliver_job(channel);
  for (std::size_t count = dice_.below(8); count > 0; --count) send_one_frame(channel.out, *pipe_);
}

void BrokerConnection::finish_work() {
  for (auto& [number, channel] : channels_) {
    while (!channel.commands.empty()) run_next(channel);
    while (!channel.unconfirmed.empty()) confirm_some(channel);
    move_bytes(channel.out, pipe_->to_tarry);
  }
}

void BrokerConnection::run_next(Channel& channel) {
  const Command command = std::move(channel.commands.front());
  channel.commands.pop_front();
  expect((channel.state == State::kClosed) == (command.method == kChannelOpen),
         "a second channel.open, or a method on a closed channel", static_cast<std::uint64_t>(command.method));
  if (command.method == kChannelOpen) {
    const auto is_open = [](const auto& entry) { return entry.second.state != State::kClosed; };
    expect(std::ranges::count_if(channels_, is_open) < tune_.channel_max, "more channels than channel_max");
    channel.state = State::kOpen;
    proto::write_method(channel.out, channel.number, kChannelOpenOk);
  } else if (command.method == kChannelClose) {
    proto::write_method(channel.out, channel.number, kChannelCloseOk);
    if (channel.state == State::kOpen) static_cast<Life&>(channel) = {};
  } else if (command.method == kChannelCloseOk) {
    expect(channel.state == State::kClosing, "a stray channel.close-ok", channel.number);
    channel.state = State::kClosed;
  } else if (channel.state == State::kOpen) {
    run(channel, command);
  }
}

void BrokerConnection::run(Channel& channel, const Command& command) {
  switch (command.method) {
    case kPublish:
      if (!allows(channel, proto::Publish::read(command.arguments))) return;
      [[fallthrough]];
    case kAck:
      return channel.transactional ? channel.transaction.push_back(command) : take_effect(channel, command);
    case kConfirmSelect:
    case kTxSelect:
      if (command.method == kTxSelect ? channel.confirms : channel.transactional)
        return close(channel, Reply::kPreconditionFailed, "cannot switch between tx and confirm mode");
      (command.method == kTxSelect ? channel.transactional : channel.confirms) = true;
      if (command.arguments.starts_with('\1')) return;
      break;
    case kTxCommit:
    case kTxRollback:
      if (!channel.transactional) return close(channel, Reply::kPreconditionFailed, "channel is not transactional");
      for (const Command& part : std::exchange(channel.transaction, {}))
        if (command.method == kTxCommit) take_effect(channel, part);
      break;
    case kExchangeDeclare: {
      const auto declare = proto::ExchangeDeclare::read(command.arguments);
      expect(declare.type == "direct", "an unknown exchange type");
      broker_.exchanges.emplace(declare.name);
      if (declare.flags & proto::ExchangeDeclare::kNowait) return;
      break;
    }
    case kConsume:
      channel.jobs_left += 4;
      break;
    default:
      expect(command.method == kExchangeDelete || command.method == kQueueDeclare, "an unknown method");
  }
  proto::write_method(channel.out, channel.number, proto::Method{static_cast<std::uint32_t>(command.method) + 1});
}

bool BrokerConnection::allows(Channel& channel, const proto::Publish& publish) {
  const bool whim = own_ && broker_.fickle && !channel.transactional && dice_.one_in(20);
  if (!broker_.exchanges.contains(std::string(publish.exchange)) || (whim && dice_.one_in(2)))
    close(channel, Reply::kNotFound, "no exchange");
  else if (whim || publish.routing_key == (own_ ? kDeniedToTarry : kDeniedToClients))
    close(channel, Reply::kAccessRefused, "access to topic refused");
  return channel.state == State::kOpen;
}

void BrokerConnection::take_effect(Channel& channel, const Command& command) {
  if (command.method == kAck) return broker_.witness.job_acked(proto::Reader(command.arguments).u64());
  const auto publish = proto::Publish::read(command.arguments);
  const bool may_fail = !own_ || broker_.fickle;
  const bool unroutable = may_fail && dice_.one_in(8);
  const bool nacked = may_fail && !unroutable && channel.confirms && dice_.one_in(8);
  broker_.witness.routed(own_, command, !unroutable && !nacked, !nacked);
  if (channel.confirms) channel.unconfirmed[++channel.published] = !nacked;
  if (!unroutable || !publish.mandatory) return;
  proto::write_method(channel.out, channel.number, kReturn, [&](proto::Writer& writer) {
    writer.u16(312).short_text("NO_ROUTE").short_text(publish.exchange).short_text(publish.routing_key);
  });
  proto::write_content(channel.out, channel.number, proto::Properties(command.properties), command.body,
                       tune_.frame_max);
}

// Any one, or with `multiple` all up to it.
void BrokerConnection::confirm_some(Channel& channel) {
  auto& unconfirmed = channel.unconfirmed;
  if (unconfirmed.empty()) return;
  const auto [tag, ok] = dice_.pick(unconfirmed);
  const auto end = unconfirmed.upper_bound(tag);
  bool multiple = !dice_.one_in(3);
  for (auto earlier = unconfirmed.begin(); earlier != end; ++earlier) multiple = multiple && earlier->second == ok;
  proto::Confirm{tag, multiple, ok}.write(channel.out, channel.number);
  unconfirmed.erase(multiple ? unconfirmed.begin() : std::prev(end), end);
}

void BrokerConnection::deliver_job(Channel& channel) {
  --channel.jobs_left;
  proto::write_method(channel.out, channel.number, kDeliver, [&](proto::Writer& writer) {
    writer.short_text("consumer").u64(++broker_.jobs).u8(0).short_text("").short_text("jobs");
  });
  proto::write_content(channel.out, channel.number, {}, std::string(dice_.below(3) * 2500, 'j'), tune_.frame_max);
}

void BrokerConnection::close(Channel& channel, Reply code, proto::Bytes text) {
  proto::Close::because(code, text, kPublish).write(channel.out, channel.number);
  static_cast<Life&>(channel) = {State::kClosing};
}

}  // namespace tarry::simulation
