#include "tests/unit/simulation/broker.hpp"

#include <algorithm>

namespace tarry::simulation {

using enum proto::Method;
using proto::Reply;

// A quorum queue stops a channel's credit at this many unconfirmed, and the channel has at least so much left then.
constexpr std::size_t kStuckLimit = 32, kCreditLeft = 200;

BrokerConnection::BrokerConnection(Broker& broker, std::shared_ptr<Pipe> pipe)
    : broker_(broker), dice_(broker.dice), pipe_(std::move(pipe)) {
  proto::Start{"", "PLAIN EXTERNAL", "en_US"}.write(pipe_->to_tarry);
}

// Whether it reads and does nothing for now.
bool BrokerConnection::held_up() {
  if (std::exchange(crashing_, false)) force_close(Reply::kInternalError);
  if (std::exchange(over_limit_, false)) force_close(Reply::kNotAllowed, "number of channels opened for user");
  if (blocked_ && !broker_.alarm) {
    blocked_ = false;
    if (own_) proto::write_method(pipe_->to_tarry, 0, kUnblocked);
  }
  bool out_of_credit = false;
  for (auto& [number, channel] : channels_) {
    std::erase_if(channel.stuck, [&](const auto& one) {
      return !broker_.stuck.contains(one.second) && channel.unconfirmed.emplace(one.first, true).second;
    });
    if (channel.stuck.size() < kStuckLimit) channel.beyond_credit = 0;
    out_of_credit |= channel.beyond_credit >= kCreditLeft;
  }
  if ((blocked_ || out_of_credit) && pipe_->tarry_gone) pipe_->peer_gone = true;
  return blocked_ || out_of_credit;
}

void BrokerConnection::read(std::size_t most) {
  if (held_up()) return;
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
    if (own_) tune_.channel_max = std::min(tune_.channel_max, broker_.own_channel_max);
    tune_.write(out, kTune);
  } else if (frame.method == kTuneOk) {
    const proto::Tune offered = std::exchange(tune_, proto::Tune::read(frame.payload));
    expect(tune_.channel_max > 0 && tune_.channel_max <= offered.channel_max &&
               tune_.frame_max >= proto::kMinFrameMax && tune_.frame_max <= offered.frame_max,
           "tune-ok is beyond the broker's limits");
  } else {
    expect(frame.method == kOpen || frame.method == kUpdateSecret, "an unknown method on channel 0");
    proto::write_method(out, 0, frame.method == kOpen ? kOpenOk : kUpdateSecretOk);
  }
}

void BrokerConnection::force_close(Reply code, proto::Bytes text) {
  if (pipe_->peer_gone || std::exchange(closing_, true)) return;
  channels_.clear();
  blocked_ = false;
  give_back();
  proto::Close::because(code, text).write(pipe_->to_tarry, 0);
}

void BrokerConnection::work() {
  if (held_up() || channels_.empty() || pipe_->peer_gone) return;
  Channel& channel = dice_.pick(channels_).second;
  for (std::size_t count = dice_.below(8); count > 0 && can_run(channel); --count) run_next(channel);
  if (dice_.one_in(2)) confirm_some(channel);
  if (channel.jobs_left > 0 && dice_.one_in(3)) deliver_job(channel);
  deliver_queued(channel);
  for (std::size_t count = dice_.below(8); count > 0; --count) send_one_frame(channel.out, *pipe_);
}

void BrokerConnection::finish_work() {
  if (held_up()) return;
  for (auto& [number, channel] : channels_) {
    while (can_run(channel)) run_next(channel);
    while (!channel.unconfirmed.empty()) confirm_some(channel);
    move_bytes(channel.out, pipe_->to_tarry);
    if (channel.beyond_credit >= kCreditLeft) return;
  }
}

bool BrokerConnection::can_run(const Channel& channel) {
  if (channel.commands.empty() || crashing_ || over_limit_ || blocked_ || channel.beyond_credit >= kCreditLeft)
    return false;
  const Command& next = channel.commands.front();
  if (next.method != kPublish) return true;
  if (broker_.leaderless && broker_.stuck.contains(std::string(proto::Publish::read(next.arguments).exchange)))
    return false;
  blocked_ = broker_.alarm;
  if (blocked_ && own_)
    proto::write_method(pipe_->to_tarry, 0, kBlocked,
                        [](proto::Writer& writer) { writer.short_text("low on memory"); });
  return !blocked_;
}

void BrokerConnection::run_next(Channel& channel) {
  const Command command = std::move(channel.commands.front());
  channel.commands.pop_front();
  expect((channel.state == State::kClosed) == (command.method == kChannelOpen),
         "a second channel.open, or a method on a closed channel", static_cast<std::uint64_t>(command.method));
  if (command.method == kChannelOpen) {
    const auto is_open = [](const auto& entry) { return entry.second.state != State::kClosed; };
    const auto open = std::ranges::count_if(channels_, is_open);
    expect(open < tune_.channel_max, "more channels than channel_max");
    over_limit_ = own_ && open >= broker_.own_channel_limit;
    if (over_limit_) return;
    channel.state = State::kOpen;
    proto::write_method(channel.out, channel.number, kChannelOpenOk);
  } else if (command.method == kChannelClose) {
    proto::write_method(channel.out, channel.number, kChannelCloseOk);
    if (channel.state == State::kOpen) static_cast<Life&>(channel) = {};
    give_back();
  } else if (command.method == kChannelCloseOk) {
    expect(channel.state == State::kClosing, "a stray channel.close-ok", channel.number);
    channel.state = State::kClosed;
  } else if (channel.state == State::kOpen && !(own_ && run_for_reader(channel, command))) {
    run(channel, command);
  }
}

void BrokerConnection::run(Channel& channel, const Command& command) {
  switch (command.method) {
    case kPublish:
      if (!allows(channel, command)) return;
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
      const bool passive = declare.flags & proto::ExchangeDeclare::kPassive;
      if (passive && !broker_.exchanges.contains(std::string(declare.name)))
        return close(channel, Reply::kNotFound, "no exchange", kExchangeDeclare);
      if (declare.type == "topic")
        return close(channel, Reply::kPreconditionFailed, "inequivalent arg 'durable'", kExchangeDeclare);
      expect(passive || declare.type == "direct", "an unknown exchange type");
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
  proto::write_method(channel.out, channel.number, proto::reply_to(command.method), [&](proto::Writer& writer) {
    if (command.method == kConsume || command.method == kQueueDeclare) writer.short_text("named").u32(0).u32(0);
  });
}

bool BrokerConnection::run_for_reader(Channel& channel, const Command& command) {
  proto::Reader arguments(command.arguments);
  if (command.method == kAck) {
    const auto ack = proto::Confirm::read({.method = kAck, .payload = command.arguments});
    const auto last = reader_.unacked.find(ack.tag);
    expect(last != reader_.unacked.end(), "an unknown delivery tag", ack.tag);
    const auto first = ack.multiple ? reader_.unacked.begin() : last;
    for (auto one = first; one != std::next(last); ++one) broker_.witness.queued_acked(one->second);
    reader_.unacked.erase(first, std::next(last));
  } else if (command.method == kQos) {
    arguments.u32();
    reader_.prefetch = arguments.u16();
    proto::write_method(channel.out, channel.number, kQosOk);
  } else if (command.method == kConsume) {
    arguments.u16();
    expect(arguments.short_text() == kQueue, "an unknown queue");
    reader_.consumer = arguments.short_text();
    reader_.earlier_tag = reader_.last_tag;
    proto::write_method(channel.out, channel.number, kConsumeOk);
  } else if (command.method == kCancel) {
    if (arguments.short_text() == reader_.consumer) reader_.consumer.reset();
    proto::write_method(channel.out, channel.number, kCancelOk);
  } else {
    return false;
  }
  return true;
}

void BrokerConnection::deliver_queued(Channel& channel) {
  const auto unacked = std::distance(reader_.unacked.upper_bound(reader_.earlier_tag), reader_.unacked.end());
  if (!reader_.consumer || broker_.queue.empty() || unacked >= reader_.prefetch) return;
  const std::string& body = reader_.unacked[++reader_.last_tag] = broker_.queue.front();
  broker_.queue.pop_front();
  proto::write_method(channel.out, channel.number, kDeliver, [&](proto::Writer& writer) {
    writer.short_text("reader").u64(reader_.last_tag).u8(0).short_text("").short_text(kQueue);
  });
  proto::write_content(channel.out, channel.number, {}, body, tune_.frame_max);
}

void BrokerConnection::give_back() {
  broker_.given_back += reader_.unacked.size();
  for (auto& [tag, body] : std::exchange(reader_, {}).unacked) broker_.queue.push_front(std::move(body));
}

bool BrokerConnection::allows(Channel& channel, const Command& command) {
  const auto publish = proto::Publish::read(command.arguments);
  const bool whim = own_ && broker_.fickle && !channel.transactional && dice_.one_in(20);
  crashing_ = publish.exchange == kFatalExchange || (own_ && publish.routing_key == kFatalToTarry) ||
              command.body == kPoison || (whim && dice_.one_in(4));
  if (crashing_) return false;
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
  channel.beyond_credit += channel.stuck.size() >= kStuckLimit;
  if (own_ && !nacked && !unroutable && broker_.stuck.contains(std::string(publish.exchange)))
    channel.stuck[++channel.published] = publish.exchange;
  else if (channel.confirms)
    channel.unconfirmed[++channel.published] = !nacked;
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
  bool multiple = !dice_.one_in(3) && (channel.stuck.empty() || channel.stuck.begin()->first > tag);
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

void BrokerConnection::close(Channel& channel, Reply code, proto::Bytes text, proto::Method cause) {
  proto::Close::because(code, text, cause).write(channel.out, channel.number);
  static_cast<Life&>(channel) = {State::kClosing};
}

}  // namespace tarry::simulation
