// One connection's channels, with the broker's frames written by hand.
#include "daemon/release/sender.hpp"

#include <doctest/doctest.h>

namespace tarry::release {
namespace {

using proto::Method;
using proto::Reply;
using Methods = std::vector<Method>;

struct Connection : net::Output, User {
  Connection() {
    hear(Method::kChannelOpenOk);
    hear(Method::kConfirmSelectOk);
    sent.clear();
  }

  std::string& buffer() override { return sent; }
  std::size_t unsent() const override { return 0; }
  void delivered(const store::Message& message) override { note("delivered", message); }
  void failed(const store::Message& message, const Failure& failure) override {
    note(store::kFailureWords[static_cast<std::size_t>(failure.kind)], message);
  }
  void in_doubt(const store::Message& message, Doubt doubt) override {
    note(std::array{"back", "suspect", "evicted"}[static_cast<std::size_t>(doubt)], message);
  }
  void still_stuck(Millis since) override { stuck_since = since; }
  void note(std::string_view ending, const store::Message& message) {
    endings.append(ending).append(" " + message.routing_key + ";");
  }

  void publish(const std::string& key, std::string properties = std::string(2, '\0')) {
    sender.publish(*seat, {.lane = lane, .routing_key = key, .properties = std::move(properties), .body = "body"});
  }
  void hear_frame(const std::string& frame) { sender.on_frame(*proto::read_frame(frame, 4096)); }
  void hear(Method method, proto::Channel number = 1) { sender.on_frame({proto::FrameType::kMethod, number, method}); }
  void confirm(std::uint64_t tag, bool ok = true) {
    std::string frame;
    proto::Confirm{tag, false, ok}.write(frame, seat->channel.number);
    hear_frame(frame);
  }
  void refuse(Reply code, proto::Bytes text) {
    std::string frame;
    proto::Close::because(code, text).write(frame, seat->channel.number);
    hear_frame(frame);
  }

  Methods take_methods() {
    const std::string all = std::exchange(sent, {});
    Methods methods;
    for (proto::Bytes rest = all; const auto frame = proto::read_frame(rest, 4096);) {
      if (frame->method != Method::kNone) methods.push_back(frame->method);
      rest.remove_prefix(frame->whole.size());
    }
    return methods;
  }

  std::string sent, endings;
  std::optional<Millis> stuck_since;
  std::shared_ptr<store::Lane> lane = std::make_shared<store::Lane>();
  Sender sender{*this, {10, 4096}, 0};
  Seat* seat = &sender.take_channel(*this);
};

TEST_CASE_FIXTURE(Connection, "sender: a channel that has nacked is replaced once it is idle") {
  publish("a");
  publish("b");
  take_methods();
  confirm(1, false);
  CHECK(take_methods().empty());
  confirm(2);
  CHECK(take_methods() == Methods{Method::kChannelClose});
  CHECK_FALSE(seat->usable(0));

  hear(Method::kChannelCloseOk);
  publish("c");
  CHECK(take_methods() == Methods{Method::kChannelOpen, Method::kConfirmSelect, Method::kPublish});
  hear(Method::kChannelOpenOk);
  confirm(1);
  CHECK(take_methods().empty());
  CHECK(endings == "nacked a;delivered b;delivered c;");
  sender.leave(*seat);
  CHECK(sender.idle());
}

TEST_CASE_FIXTURE(Connection, "sender: a refusal is laid on a message only if it is sure to be that one's") {
  publish("unreadable", "?");
  publish("a");
  publish("b");
  refuse(Reply::kAccessRefused, "access to topic 'b' refused");
  publish("alone");
  refuse(Reply::kAccessRefused, "access to topic 'alone' refused");
  publish("c");
  publish("d");
  refuse(Reply::kNotFound, "no exchange");
  CHECK(endings == "unreadable unreadable;suspect a;suspect b;refused alone;refused c;refused d;");
}

TEST_CASE_FIXTURE(Connection, "sender: a lost connection is blamed on what was sent only if the broker says so") {
  for (const Reply code : {Reply::kConnectionForced, Reply::kNotAllowed, Reply::kInternalError}) {
    publish("a");
    sender.connection_lost({code});
  }
  CHECK(endings == "back a;back a;connection_error a;");
}

TEST_CASE_FIXTURE(Connection, "sender: a message that the broker has routed did not break the connection") {
  publish("stuck");
  sender.tick(kSilentMs);
  hear(Method::kConfirmSelectOk);
  publish("poison");
  sender.connection_lost({Reply::kInternalError});
  CHECK(endings == "back stuck;connection_error poison;");
}

TEST_CASE_FIXTURE(Connection, "sender: credit runs out behind many unconfirmed messages, and never behind a few") {
  std::uint64_t stuck = 15, tag = 0;
  SUBCASE("a few") {}
  SUBCASE("many") { stuck = 16; }
  while (seat->channel.within_credit() && ++tag < 1000) {
    publish("a");
    if (tag > stuck) confirm(tag);
  }
  CHECK(tag == (stuck == 15 ? 1000 : 16 + 128));
  CHECK(seat->may_have_healthy_queues());
}

TEST_CASE_FIXTURE(Connection, "sender: silence is laid on the queues only once the broker has routed all") {
  publish("a");
  take_methods();
  sender.tick(kSilentMs);
  CHECK(take_methods() == Methods{Method::kConfirmSelect});
  CHECK((sender.moving_channels() == 0 && !seat->waits_for_queues() && !stuck_since));
  hear(Method::kConfirmSelectOk);
  CHECK(seat->waits_for_queues());
  sender.tick(kStuckMs);
  CHECK(stuck_since == 0);
  confirm(1);
  CHECK((sender.moving_channels() == 1 && !seat->waits_for_queues()));
}

TEST_CASE_FIXTURE(Connection, "sender: users of one channel take turns, and a refusal is laid on the one in turn") {
  publish("stuck");
  sender.tick(kSilentMs + 1);
  CHECK_FALSE(sender.can_share());
  hear(Method::kConfirmSelectOk);
  REQUIRE(sender.can_share());
  const Seat& first = *std::exchange(seat, &sender.share_channel(*this));
  publish("healthy");
  CHECK((!first.usable(0) && seat->usable(0) && !sender.can_share()));
  confirm(2);
  CHECK((first.usable(0) && !first.may_have_healthy_queues()));
  publish("unwanted");
  refuse(Reply::kNotFound, "no exchange");
  CHECK(endings == "delivered healthy;evicted stuck;refused unwanted;");
}

TEST_CASE_FIXTURE(Connection, "sender: a channel is given up after two quiet ticks, or later behind a large message") {
  bool large = false;
  SUBCASE("small") {}
  SUBCASE("large") { large = true; }
  sender.publish(*seat, {.lane = lane, .properties = std::string(2, '\0'), .body_size = large ? 1U << 20 : 1U});
  sender.tick(kSilentMs);
  CHECK_FALSE(sender.hopeless());
  sender.tick(kSilentMs + 200);
  CHECK(sender.hopeless() == !large);
  sender.tick(kStuckMs);
  CHECK((sender.hopeless() && !sender.evict_one_channel()));
  hear(Method::kConfirmSelectOk);
  take_methods();
  CHECK(sender.evict_one_channel());
  CHECK(take_methods() == Methods{Method::kChannelClose});
  CHECK(endings == "evicted ;");
}

TEST_CASE_FIXTURE(Connection, "sender: a shared channel is given up as soon as healthy messages have used its credit") {
  seat->channel.common = true;
  for (int stuck = 0; stuck < 16; ++stuck) publish("stuck");
  sender.tick(kStuckMs);
  for (std::uint64_t tag = 17; seat->channel.within_credit(); ++tag) {
    publish("healthy");
    CHECK_FALSE(sender.hopeless());
    confirm(tag);
  }
  CHECK(sender.hopeless());
}

TEST_CASE_FIXTURE(Connection, "sender: idle channels close, but for one") {
  Seat& first = *std::exchange(seat, &sender.take_channel(*this));
  publish("a");
  hear(Method::kChannelOpenOk, 2);
  confirm(1);
  sender.leave(*seat);
  sender.leave(first);
  take_methods();
  sender.tick(60'000);
  CHECK(take_methods() == Methods{Method::kChannelClose});
  CHECK(sender.open_channels() == 1);
}

}  // namespace
}  // namespace tarry::release
