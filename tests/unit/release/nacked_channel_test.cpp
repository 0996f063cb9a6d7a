#include <doctest/doctest.h>

#include <utility>

#include "daemon/release/sender.hpp"

namespace tarry::release {
namespace {

using proto::Method;
using Methods = std::vector<Method>;

struct Surroundings : net::Output, Sender::Results {
  std::string& buffer() override { return sent; }
  std::size_t unsent() const override { return 0; }
  void delivered(const store::Message& message) override { results += "delivered " + message.body + ";"; }
  void failed(const store::Message& message, const Failure&) override { results += "failed " + message.body + ";"; }
  void given_back(const store::Message& message) override { results += "back " + message.body + ";"; }

  Methods take_methods() {
    const std::string all = std::exchange(sent, {});
    Methods methods;
    for (proto::Bytes rest = all; const auto frame = proto::read_frame(rest, 4096);) {
      if (frame->method != Method::kNone) methods.push_back(frame->method);
      rest.remove_prefix(frame->whole.size());
    }
    return methods;
  }

  std::string sent, results;
};

TEST_CASE("release: a channel that has nacked is replaced once it is idle") {
  Surroundings world;
  Sender sender(world, {10, 4096}, 1, world);
  const auto send = [&](const std::string& body) {
    sender.send({.lane = std::make_shared<store::Lane>(), .properties = std::string(2, '\0'), .body = body});
  };
  const auto confirm = [&](std::uint64_t tag, bool ok) {
    std::string frame;
    proto::Confirm{tag, false, ok}.write(frame, 1);
    sender.on_frame(*proto::read_frame(frame, 4096));
  };
  send("a");
  send("b");
  world.take_methods();
  confirm(1, false);
  CHECK(world.take_methods().empty());
  confirm(2, true);
  send("c");
  CHECK(world.take_methods() == Methods{Method::kChannelClose});

  sender.on_frame({proto::FrameType::kMethod, 1, Method::kChannelCloseOk});
  CHECK(world.take_methods() == Methods{Method::kChannelOpen, Method::kConfirmSelect, Method::kPublish});
  confirm(1, true);
  CHECK(world.take_methods().empty());
  CHECK(world.results == "failed a;delivered b;delivered c;");
  CHECK(sender.idle());
}

}  // namespace
}  // namespace tarry::release
