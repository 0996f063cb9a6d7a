// libFuzzer targets. TARRY_FUZZ names the one to run; TARRY_FUZZ_CORPUS, a directory to write its seeds to first.
// A finding is a sanitizer's report, an exception that gets out, or a broken expectation.
#include <fstream>

#include "daemon/intake/headers.hpp"
#include "daemon/release/sender.hpp"
#include "daemon/text.hpp"
#include "tests/unit/simulation/lone_session.hpp"

namespace tarry::simulation {
namespace {

using proto::Bytes;
using proto::Method;
using Seeds = std::vector<std::string>;

Seeds property_seeds() {
  Seeds tables(6);
  const auto text = [&](std::size_t seed, Bytes name, Bytes value) {
    proto::Writer writer(tables[seed]);
    proto::write_text_field(writer, name, value);
  };
  proto::Writer first(tables[0]);
  proto::write_integer_field(first, intake::kDelay, 1000);
  first.short_text("CC").u8('A').sized([](proto::Writer& keys) { keys.u8('S').long_text("copy"); });
  text(1, intake::kDelay, " 2.5e3");
  text(1, intake::kKey, "key");
  text(1, intake::kMode, "keep");
  text(2, intake::kDeliverAt, "2027-01-15T09:00:00.25+01:00");
  text(3, intake::kCancel, "key");
  text(4, intake::kAttempt, "1");
  text(4, intake::kId, "old");
  proto::Writer(tables[4]).short_text("inner").u8('F').long_text(tables[0]);
  Seeds seeds;
  for (const std::string& table : tables) {
    proto::Properties properties;
    properties.set(proto::Property::kHeaders, table);
    properties.set(proto::Property::kExpiration, "60000");
    seeds.push_back(properties.encoded());
  }
  return seeds;
}

Seeds frame_seeds() {
  Seeds seeds;
  for (const std::string& properties : property_seeds()) {
    for (const bool transactional : {false, true}) {
      std::string& out = seeds.emplace_back();
      proto::write_channel_open(out, 1);
      transactional ? proto::write_method(out, 1, Method::kTxSelect) : proto::write_confirm_select(out, 1);
      std::string arguments;
      proto::Writer writer(arguments);
      proto::write_text_field(writer, "x-delayed-type", "direct");
      proto::ExchangeDeclare{"e", proxy::kDelayedType, 0, arguments}.write(out, 1);
      proto::Publish{"e", "key", true}.write(out, 1);
      proto::write_content(out, 1, proto::Properties(properties), "body", proto::kMinFrameMax);
      proto::Confirm{1, false, true}.write(out, 1);
      transactional ? proto::write_method(out, 1, Method::kTxCommit) : proto::ExchangeDelete{"e"}.write(out, 1);
      proto::Close{}.write(out, 1);
      proto::Close{}.write(out, 0);
    }
  }
  return seeds;
}

// The first byte is for fuzz_session.
Seeds session_seeds() {
  Seeds seeds = frame_seeds();
  for (std::size_t i = 0; i < seeds.size(); ++i) seeds[i].insert(0, 1, static_cast<char>(i * 2 + 1));
  seeds.push_back('\0' + LoneSession::login());
  return seeds;
}

// What is read, once written, reads and writes the same again.
template <typename Arguments>
void rewrite(Bytes payload, auto... where) {
  std::string once, twice;
  try {
    Arguments::read(payload).write(once, where...);
  } catch (const proto::Malformed&) {
    return;
  }
  Arguments::read(proto::read_frame(once, once.size()).value().payload).write(twice, where...);
  expect(once == twice, "a method changes as it is rewritten");
}

void fuzz_frames(Bytes input) {
  std::vector<proto::Frame> frames;
  try {
    while (const auto frame = proto::read_frame(input, proto::kMinFrameMax)) {
      expect(input.starts_with(frame->whole), "a frame is not its bytes");
      frames.push_back(*frame);
      input.remove_prefix(frame->whole.size());
    }
  } catch (const proto::Malformed&) {
    frames.push_back({.payload = input});
  }
  for (const proto::Frame& frame : frames) {
    rewrite<proto::Start>(frame.payload);
    rewrite<proto::StartOk>(frame.payload);
    rewrite<proto::Tune>(frame.payload, Method::kTune);
    rewrite<proto::Close>(frame.payload, frame.channel);
    rewrite<proto::ExchangeDeclare>(frame.payload, frame.channel);
    rewrite<proto::ExchangeDelete>(frame.payload, frame.channel);
    rewrite<proto::QueueDeclare>(frame.payload, frame.channel);
    rewrite<proto::Publish>(frame.payload, frame.channel);
  }
}

struct Sendable : release::User {
  void delivered(const store::Message&) override {}
  void failed(const store::Message&, const release::Failure&) override { expect(false, "held, but cannot be sent"); }
  void in_doubt(const store::Message&, release::Doubt) override {}
};

void check_held(const store::Change& change, Millis now, Millis max_delay_ms) {
  const store::Message& message = change.message;
  if (change.kind == store::Change::Kind::kCancel || message.parked) return;
  expect(message.due >= now && message.due <= now + max_delay_ms, "a due time is out of range");
  const Bytes table = proto::Properties(message.properties).headers();
  proto::check_table(table);
  const intake::Headers left(table);
  expect(!left.key && !left.deliver_at && !left.id && !left.cancel, "a steering header is stored");
  PipeWire wire(std::make_shared<Pipe>());
  Sendable results;
  release::Sender sender(wire, proto::kMostTune, now);
  sender.publish(sender.take_channel(results), message);
}

// The input is a message's properties.
void fuzz_tables(Bytes input) {
  constexpr Millis kNow = 1'800'000'000'000;
  static const intake::Rules rules{
      {.routes = {{.name = "ttl", .match = {.exchange = "ttl"}, .delay_from_expiration = true},
                  {.name = "queue", .from_queue = "q", .backoff_ms = {1, 2}}}}};
  for (const Bytes exchange : {"plain", "ttl"}) {
    const intake::Publish publish{"/", exchange, "key", {0, input}};
    std::shared_ptr<const store::Lane> lane;
    const intake::Decision decision = intake::decide(publish, rules, kNow * 1000, lane);
    if (const auto* hold = std::get_if<intake::Hold>(&decision)) {
      expect(proto::Properties(input).encoded() == input, "properties change as they are rewritten");
      check_held(hold->change, kNow, rules.settings.max_delay_ms);
    }
    check_held(intake::decide_queued(publish, rules.settings.routes[1], rules.settings, kNow * 1000), kNow, 2);
  }
  expect(printable(input).find_first_of("\n\r\x1b") == std::string::npos, "a control character is printed");
}

// The first byte says how the client behaves; the rest is what it sends.
void fuzz_session(Bytes input) {
  if (input.empty()) return;
  const unsigned style = static_cast<std::uint8_t>(input.front());
  const std::size_t piece = style & 2U ? input.size() : 1 + (style >> 4U) * 5;
  LoneSession world;
  if (style & 1U) world.log_in();
  world.store_works = !(style & 4U);
  for (std::size_t at = 1, count = 0; at < input.size(); at += piece)
    world.send(input.substr(at, piece), !(style & 8U) || ++count % 4 == 0);
  world.pass_time(1);
  world.session.client_gone();
  for (int i = 0; i < 2; ++i) world.pass_time(60'000);
  expect(world.session.finished(), "a session outlives its client");
  expect(world.shared.buffered_bytes == 0, "buffers are still charged");
}

struct Target {
  void (*run)(Bytes);
  Seeds (*seeds)();
};

Target target;

}  // namespace
}  // namespace tarry::simulation

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  using namespace tarry::simulation;
  const std::map<std::string, Target> targets{{"frames", {fuzz_frames, frame_seeds}},
                                              {"tables", {fuzz_tables, property_seeds}},
                                              {"session", {fuzz_session, session_seeds}}};
  const char *name = secure_getenv("TARRY_FUZZ"), *corpus = secure_getenv("TARRY_FUZZ_CORPUS");
  expect(name && targets.contains(name), "set TARRY_FUZZ to frames, tables or session");
  target = targets.at(name);
  tarry::log::set_up("off");
  for (int number = 0; const std::string& seed : corpus ? target.seeds() : Seeds{})
    std::ofstream(std::filesystem::path(corpus) / ("seed" + std::to_string(++number))) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  tarry::simulation::target.run({data, size});
  return 0;
}
