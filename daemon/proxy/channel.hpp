// What a session knows of one of its client's channels.
#pragma once

#include <algorithm>
#include <map>

#include "daemon/intake/intake.hpp"
#include "daemon/proxy/charge.hpp"
#include "daemon/proxy/ledger.hpp"
#include "daemon/proxy/permits.hpp"
#include "daemon/proxy/reply_address.hpp"

namespace tarry::proxy {

// A publish that tarry keeps, until it goes to the store.
struct Held {
  proto::Channel channel;
  intake::Hold hold;
  std::shared_ptr<const Permit> permit;
  Charge charge;
  std::size_t question_bytes = 0;  // a cancel keeps no headers, but its question may

  std::size_t bytes() const { return hold.change.message.footprint() + question_bytes; }
};

struct Channel {
  enum class State : std::uint8_t {
    kOpen,
    kWaiting,        // it will close once earlier publishes are stored
    kClosingBroker,  // a close is on its way to the broker
    kTold,           // the broker's side is closed, and the client has been told why
  };
  // As a declare or a delete names it.
  struct Exchange {
    std::string name, type;  // no type: the declare has asked only whether it exists
    bool delayed = false, temporary = false;
  };
  // The reply to a request that has been passed on. For declares, binds and deletes it is asked for even where the
  // client has said no-wait, since tarry learns from them only what the broker has agreed to.
  struct Awaited {
    proto::Method reply;
    bool for_client;
    std::optional<Exchange> exchange;        // unless the client's declare was passive
    std::function<void(proto::Bytes)> then;  // takes the reply's arguments
    std::string consumer;                    // the tag in a consume or a cancel, whose replies can come in any order
    std::optional<std::string> points_into;  // the exchange that the client's request has a pointer into
  };
  struct Consumer {
    std::string queue, arguments;
    std::uint8_t flags;
    std::uint16_t prefetch;
    bool suspended = false;
  };

  State state = State::kOpen;
  std::optional<proto::Close> error;
  bool client_closed = false, broker_closed = false;
  bool refused = false;  // one of its held publishes was, so later ones are dropped
  std::vector<Awaited> awaited;
  std::shared_ptr<const Permit> asked;  // for the frame that waits
  ReplyAddress reply_address;

  // The client's publish whose frames are coming in.
  std::string publish;  // a method frame whose header has not come
  std::uint64_t body_left = 0;
  std::optional<Held> held;
  bool passing = false;  // if neither, the body is thrown away

  // Nothing of tarry's may come between the frames of the broker's message.
  bool header_due = false, has_received = false;
  std::uint64_t delivery_left = 0;
  std::string delivered_by;                   // the exchange; empty for a repeat or a return
  std::map<std::string, Consumer> consumers;  // by tag
  std::uint16_t prefetch = 0;
  bool acks_by_hand = false;  // it has consumed or fetched without no_ack

  std::optional<Ledger> ledger;
  bool transactional = false;
  bool may_have_failed = false;  // something has been passed on whose error may be on its way
  bool may_be_unrouted = false;  // a publish has been passed on since the last standstill
  bool uncommitted = false;      // one has been passed on in the transaction
  std::vector<Held> transaction;

  bool open() const { return state == State::kOpen; }
  bool may_ack() const { return acks_by_hand && has_received; }
  bool delivering() const { return header_due || delivery_left > 0; }
  bool awaits(std::same_as<proto::Method> auto... replies) const {
    return std::ranges::any_of(awaited, [&](const Awaited& one) { return ((one.reply == replies) || ...); });
  }
  // A held publish might overtake these requests, and so must wait for their replies.
  bool may_hold() const {
    using enum proto::Method;
    return !awaits(kChannelOpenOk, kConfirmSelectOk, kTxSelectOk, kExchangeDeleteOk);
  }
  // The broker takes none in the middle of a message or of a commit.
  bool takes_methods() const { return (!passing || body_left == 0) && !awaits(proto::Method::kTxCommitOk); }
  Awaited& await(proto::Method reply, bool for_client, std::function<void(proto::Bytes)> then = {}) {
    return awaited.emplace_back(Awaited{.reply = reply, .for_client = for_client, .then = std::move(then)});
  }
  void stop(State next) {
    state = next;
    held.reset();
    transaction.clear();
  }
};

using Channels = std::map<proto::Channel, Channel>;

// Sends the client the confirms that are ready, unless it is no time for them.
inline void send_confirms(proto::Channel number, Channel& channel, net::Output& client) {
  if (!channel.ledger || !channel.ledger->has_confirms() || channel.delivering() ||
      channel.state == Channel::State::kTold)
    return;
  for (const proto::Confirm& confirm : channel.ledger->take_confirms()) confirm.write(client.buffer(), number);
}

}  // namespace tarry::proxy
