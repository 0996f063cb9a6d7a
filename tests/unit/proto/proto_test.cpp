// The codec, checked against rabbitmq-c's, and on input that is cut short or wrong.
#include <amqp.h>
#include <doctest/doctest.h>

#include <cmath>
#include <vector>

#include "proto/content.hpp"
#include "proto/methods.hpp"
#include "proto/table.hpp"

namespace tarry::proto {
namespace {

using namespace std::literals;

amqp_bytes_t bytes(Bytes text) { return {text.size(), const_cast<char*>(text.data())}; }

// What rabbitmq-c writes when it is given a buffer.
std::string theirs(const auto& encode) {
  std::string out(2000, '\0');
  const int size = encode(bytes(out));
  REQUIRE(size >= 0);
  return out.substr(0, static_cast<std::size_t>(size));
}

std::string their_table(amqp_table_t table) {
  return theirs([&](amqp_bytes_t out) {
           std::size_t size = 0;
           return amqp_encode_table(out, &table, &size) == 0 ? static_cast<int>(size) : -1;
         })
      .substr(4);
}

std::string their_method(amqp_method_number_t method, auto arguments) {
  return theirs([&](amqp_bytes_t out) { return amqp_encode_method(method, &arguments, out); });
}

void check_same(amqp_method_number_t method, const std::string& arguments, const std::string& ours) {
  CAPTURE(amqp_method_name(method) + ""s);
  const auto frame = read_frame(ours, 4096);
  REQUIRE(frame);
  CHECK(frame->whole == ours);
  CHECK(frame->method == Method{method});
  CHECK(frame->payload == arguments);
}

void check_written(amqp_method_number_t method, auto arguments, const auto& write) {
  std::string ours;
  write(ours);
  check_same(method, their_method(method, arguments), ours);
}

// Ours writes the same bytes, also when it has read theirs, and refuses every shorter piece of them.
template <typename Ours>
void check_both_ways(amqp_method_number_t method, auto arguments, const Ours& ours, auto... where) {
  const std::string encoded = their_method(method, arguments);
  for (const Ours& one : {ours, Ours::read(encoded)})
    check_written(method, arguments, [&](std::string& out) { one.write(out, where...); });
  for (std::size_t size = 0; size < encoded.size(); ++size)
    CHECK_THROWS_AS(Ours::read(Bytes(encoded).substr(0, size)), Malformed);
}

amqp_table_entry_t sample_entry{bytes("name"), {'S', {.bytes = bytes("value")}}};
const amqp_table_t sample_table{1, &sample_entry};

TEST_CASE("proto: methods are read and written as rabbitmq-c does") {
  const std::string table = their_table(sample_table);
  const Channel one = 1, zero = 0;
  check_both_ways(AMQP_CONNECTION_START_METHOD, amqp_connection_start_t{0, 9, sample_table, bytes("A B"), bytes("en")},
                  Start{table, "A B", "en"});
  check_both_ways(AMQP_CONNECTION_START_OK_METHOD,
                  amqp_connection_start_ok_t{sample_table, bytes("PLAIN"), bytes("\0u\0p"sv), bytes("en")},
                  StartOk{table, "PLAIN", "\0u\0p"sv, "en"});
  check_both_ways(AMQP_CONNECTION_TUNE_OK_METHOD, amqp_connection_tune_ok_t{2047, 131072, 60}, Tune{2047, 131072, 60},
                  Method::kTuneOk);
  const Close close{Reply::kNotFound, "no", Method::kPublish};
  check_both_ways(AMQP_CONNECTION_CLOSE_METHOD, amqp_connection_close_t{404, bytes("no"), 60, 40}, close, zero);
  check_both_ways(AMQP_CHANNEL_CLOSE_METHOD, amqp_channel_close_t{404, bytes("no"), 60, 40}, close, one);
  check_both_ways(AMQP_EXCHANGE_DECLARE_METHOD,
                  amqp_exchange_declare_t{0, bytes("e"), bytes("topic"), 0, 1, 0, 0, 1, sample_table},
                  ExchangeDeclare{"e", "topic", ExchangeDeclare::kDurable | ExchangeDeclare::kNowait, table}, one);
  check_both_ways(AMQP_EXCHANGE_DELETE_METHOD, amqp_exchange_delete_t{0, bytes("e"), 0, 1},
                  ExchangeDelete{"e", ExchangeDelete::kNowait}, one);
  check_both_ways(AMQP_QUEUE_DECLARE_METHOD, amqp_queue_declare_t{0, bytes("q"), 1, 0, 0, 0, 0, sample_table},
                  QueueDeclare{"q", QueueDeclare::kPassive, table}, one);
  for (const bool flag : {false, true}) {
    check_both_ways(AMQP_BASIC_PUBLISH_METHOD, amqp_basic_publish_t{0, bytes("e"), bytes("\xff"), flag, !flag},
                    Publish{"e", "\xff", flag, !flag}, one);
    const Confirm ack{1ULL << 40, flag, true}, nack{7, flag, false};
    check_written(AMQP_BASIC_ACK_METHOD, amqp_basic_ack_t{ack.tag, flag}, [&](auto& out) { ack.write(out, 1); });
    check_written(AMQP_BASIC_NACK_METHOD, amqp_basic_nack_t{7, flag, 0}, [&](auto& out) { nack.write(out, 1); });
    const std::string requeued = their_method(AMQP_BASIC_NACK_METHOD, amqp_basic_nack_t{7, flag, 1});
    CHECK(Confirm::read({.method = Method::kNack, .payload = requeued}) == nack);
    check_written(AMQP_BASIC_CONSUME_METHOD, amqp_basic_consume_t{0, bytes("q"), bytes(""), 0, flag},
                  [&](auto& out) { write_consume(out, 1, "q", flag); });
  }
  check_written(AMQP_CONNECTION_OPEN_METHOD, amqp_connection_open_t{bytes("/"), bytes("")},
                [](auto& out) { write_open(out, "/"); });
  check_written(AMQP_CHANNEL_OPEN_METHOD, amqp_channel_open_t{bytes("")},
                [](auto& out) { write_channel_open(out, 1); });
  check_written(AMQP_CONFIRM_SELECT_METHOD, amqp_confirm_select_t{}, [](auto& out) { write_confirm_select(out, 1); });
  check_written(AMQP_BASIC_QOS_METHOD, amqp_basic_qos_t{0, 1000}, [](auto& out) { write_qos(out, 1, 1000); });

  const std::string delivery =
      their_method(AMQP_BASIC_DELIVER_METHOD, amqp_basic_deliver_t{bytes("c"), 9, 1, bytes("e"), bytes("k")});
  const Deliver deliver = Deliver::read(delivery);
  CHECK((deliver.tag == 9 && deliver.exchange == "e" && deliver.routing_key == "k"));
}

TEST_CASE("proto: every type of field is read as rabbitmq-c wrote it") {
  amqp_field_value_t element{'I', {.i32 = 1}};
  const std::vector<std::pair<amqp_field_value_t, std::string>> cases{
      {{'b', {.i8 = -128}}, "-128"},
      {{'B', {.u8 = 255}}, "255"},
      {{'s', {.i16 = -32768}}, "-32768"},
      {{'u', {.u16 = 65535}}, "65535"},
      {{'I', {.i32 = INT32_MIN}}, "-2147483648"},
      {{'i', {.u32 = UINT32_MAX}}, "4294967295"},
      {{'l', {.i64 = INT64_MIN}}, "-9223372036854775808"},
      {{'L', {.i64 = -1}}, "-1"},
      {{'f', {.f32 = 1.5F}}, "1.500000"},
      {{'d', {.f64 = -0.25}}, "-0.250000"},
      {{'D', {.decimal = {2, 1234}}}, "12.340000"},
      {{'S', {.bytes = bytes("text")}}, "text"},
      {{'x', {.bytes = bytes("\0\xff"sv)}}, "\0\xff"s},
      {{'t', {.boolean = 1}}, ""},
      {{'T', {.u64 = 1}}, ""},
      {{'V', {}}, ""},
      {{'A', {.array = {1, &element}}}, ""},
      {{'F', {.table = sample_table}}, ""}};
  for (const auto& [value, expected] : cases) {
    CAPTURE(value.kind);
    amqp_table_entry_t entries[] = {{bytes("first"), value}, sample_entry, {bytes("first"), element}};
    const std::string table = their_table({3, entries});
    check_table(table);
    const Value found = find_field(table, "first").value();
    CHECK(found.tag == static_cast<char>(value.kind));
    CHECK(expected == (found.integer() ? std::to_string(*found.integer())
                       : found.real()  ? std::to_string(*found.real())
                                       : std::string(found.text().value_or(""))));
    CHECK(find_field(table, "name")->text() == "value");
    CHECK_FALSE(find_field(table, "absent"));
    const std::string alone = their_table({1, entries});
    for (std::size_t size = 1; size < alone.size(); ++size)
      CHECK_THROWS_AS(check_table(alone.substr(0, size)), Malformed);
  }
}

TEST_CASE("proto: fields are written as rabbitmq-c does, integers in 32 bits when they fit") {
  std::string ours;
  Writer writer(ours);
  write_text_field(writer, "name", "value");
  write_flag_field(writer, "t", true);
  write_integer_field(writer, "I", INT32_MIN);
  write_integer_field(writer, "l", INT32_MIN - 1LL);
  amqp_table_entry_t entries[] = {sample_entry,
                                  {bytes("t"), {'t', {.boolean = 1}}},
                                  {bytes("I"), {'I', {.i32 = INT32_MIN}}},
                                  {bytes("l"), {'l', {.i64 = INT32_MIN - 1LL}}}};
  CHECK(ours == their_table({4, entries}));
  CHECK_THROWS_AS(write_flag_field(writer, std::string(256, 'n'), true), Malformed);
}

TEST_CASE("proto: a table that would break the broker is refused at any depth") {
  const auto nested = [](std::string table, int depth) {
    for (int i = 1; i < depth; ++i) {
      std::string outer;
      Writer(outer).short_text("n").u8('F').long_text(table);
      table = outer;
    }
    return table;
  };
  CHECK_NOTHROW(check_table(nested("", kMaxTableDepth)));
  CHECK_THROWS_AS(check_table(nested("", kMaxTableDepth + 1)), Malformed);
  for (const double real : {std::nan(""), HUGE_VAL}) {
    amqp_table_entry_t entry{bytes("n"), {'d', {.f64 = real}}};
    CHECK_THROWS_AS(check_table(nested(their_table({1, &entry}), 3)), Malformed);
  }
  CHECK_THROWS_AS(check_table(nested("\1nU\0\0"s, 3)), Malformed);
}

TEST_CASE("proto: any choice of properties is read as rabbitmq-c wrote it, and written back the same") {
  amqp_basic_properties_t all{0,   bytes("0"),  bytes("1"),  sample_table, '3',
                              '4', bytes("5"),  bytes("6"),  bytes("7"),   bytes("8"),
                              9,   bytes("10"), bytes("11"), bytes("12"),  bytes("13")};
  const std::vector<std::string> values{"0", "1", their_table(sample_table), "3",  "4",  "5",  "6",
                                        "7", "8", "\0\0\0\0\0\0\0\x09"s,     "10", "11", "12", "13"};
  for (unsigned flags = 0; flags <= 0xFFFC; flags += 4 * 127) {
    all._flags = flags;
    const std::string encoded =
        theirs([&](amqp_bytes_t out) { return amqp_encode_properties(AMQP_BASIC_CLASS, &all, out); });
    const Properties properties(encoded);
    CHECK(properties.encoded() == encoded);
    for (std::uint8_t i = 0; i < kPropertyCount; ++i)
      CHECK(properties.get(Property{i}).value_or("absent") == (flags & (0x8000U >> i) ? values[i] : "absent"));
    CHECK_THROWS_AS(Properties(encoded + "x"), Malformed);
    CHECK_THROWS_AS(Properties(encoded.substr(0, encoded.size() - 1)), Malformed);
  }
  CHECK_THROWS_AS(Properties("\0\1"sv), Malformed);
}

TEST_CASE("proto: a frame is awaited until it is whole, and refused as soon as it is wrong") {
  const Bytes frame = "\1\0\7\0\0\0\5\0\x3c\0\x50z\xce"sv;
  for (std::size_t size = 0; size < frame.size(); ++size) CHECK_FALSE(read_frame(frame.substr(0, size), 5));
  const std::string followed = std::string(frame) + "more";
  const Frame read = read_frame(followed, 5).value();
  CHECK((read.channel == 7 && read.method == Method::kAck && read.payload == "z" && read.whole == frame));
  CHECK(read_frame(kHeartbeatFrame, 0)->type == FrameType::kHeartbeat);
  for (const Bytes wrong : {"\1\0\7\0\0\0\6"sv, "\4\0\0\0\0\0\0"sv, "\3\0\1\0\0\0\0!"sv, "\1\0\1\0\0\0\1m\xce"sv})
    CHECK_THROWS_AS(read_frame(wrong, 5), Malformed);
}

TEST_CASE("proto: a body is split to fit frame_max, and a header that cannot be is refused") {
  for (const auto& [size, pieces] : {std::pair{0U, 0}, {1, 1}, {4088, 1}, {4089, 2}, {3 * 4088, 3}}) {
    std::string out, body;
    write_content(out, 1, {}, std::string(size, 'b'), 4096);
    int frames = 0;
    for (Bytes rest = out; const auto frame = read_frame(rest, 4096 - kFrameOverhead); ++frames) {
      if (frames == 0) CHECK(ContentHeader::read(frame->payload).body_size == size);
      if (frames > 0) body += frame->payload;
      rest.remove_prefix(frame->whole.size());
    }
    CHECK(frames == 1 + pieces);
    CHECK(body == std::string(size, 'b'));
  }
  std::string out = "before";
  const std::string table(4096, 'h');
  Properties large;
  large.set(Property::kHeaders, table);
  CHECK_THROWS_AS(write_content(out, 1, large, "", 4096), Malformed);
  CHECK(out == "before");
}

TEST_CASE("proto: a reply text is cut between characters, and zero in a tune means no limit") {
  CHECK(cut_to_short_text(std::string(254, 'a') + "é") == std::string(254, 'a'));
  CHECK(cut_to_short_text(std::string(300, 'a')).size() == 255);
  const Tune tune = Tune{0, 1 << 30, 5}.within({10, 4096, 60});
  CHECK((tune.channel_max == 10 && tune.frame_max == 4096 && tune.heartbeat_s == 5));
}

}  // namespace
}  // namespace tarry::proto
