#include "daemon/http/line.hpp"

#include <doctest/doctest.h>

#include <random>

#include "daemon/http/json.hpp"
#include "proto/content.hpp"
#include "proto/table.hpp"

namespace tarry::http {
namespace {

using namespace std::string_literals;

constexpr std::int64_t kMaxSize = 1000;
constexpr Millis kNow = 1'800'000'000'000;

std::string with_property(proto::Property property, std::string_view value) {
  proto::Properties properties;
  properties.set(property, value);
  return properties.encoded();
}

store::Message plain_message() {
  return {.id = {1'800'000'000'000'000'000, 7, 1'900'000'000'000},
          .due = 1'900'000'000'000,
          .lane = std::make_shared<store::Lane>(store::Lane{"/", "orders", ""}),
          .routing_key = "created",
          .properties = proto::Properties().encoded(),
          .body = "hello"};
}

std::string error_of(const std::string& line) {
  try {
    read_line(line, kMaxSize, kNow);
  } catch (const BadLine& error) {
    return error.what();
  }
  return "accepted";
}

std::string error_after_changing(const std::string& from, const std::string& to) {
  std::string line = write_line(plain_message());
  return error_of(line.replace(line.find(from), from.size(), to));
}

TEST_CASE("a line keeps every byte of a message") {
  std::mt19937 random(7);
  const std::array pieces{"a"s, "\0"s,       "\n"s,           "\""s, "\\"s,  "\xFF"s,
                          "é"s, "\xC2\x9B"s, "\xED\xA0\x80"s, "😀"s, "\x7F"s};
  const auto bytes = [&] {
    std::string text;
    for (auto count = random() % 4; count > 0; --count) text += pieces[random() % pieces.size()];
    return text;
  };
  for (int round = 0; round < 1000; ++round) {
    store::Message message = plain_message();
    message.due = static_cast<Millis>(std::uint64_t{random()} * random() % store::kLatestDue);
    message.lane = std::make_shared<store::Lane>(store::Lane{bytes(), bytes(), bytes()});
    message.key = bytes();
    message.routing_key = bytes();
    message.body = bytes();
    message.properties = with_property(proto::Property::kMessageId, bytes());
    message.parked = round % 2 == 0;
    if (round % 3 == 0)
      message.failures = {3, 1234, 56, bytes(), static_cast<store::FailureKind>(round % store::kFailureWords.size())};
    if (round % 5 == 0)
      message.policy = std::make_shared<store::Policy>(
          store::Policy{{bytes(), std::nullopt}, round, store::Remedy::kPark, store::Remedy::kDrop});

    const std::string line = write_line(message);
    CAPTURE(line);
    REQUIRE(line.find('\n') == line.size() - 1);
    REQUIRE(is_text(line));
    REQUIRE(line.find("\xC2\x9B") == std::string::npos);
    const store::Message read = read_line(line, kMaxSize, kNow).value().message;
    const auto parts = [](const store::Message& m) {
      return std::tie(m.id, m.due, *m.lane, m.rules(), m.key, m.routing_key, m.properties, m.body, m.failures,
                      m.parked);
    };
    REQUIRE((parts(read) == parts(message)));
  }
}

TEST_CASE("a line may have a byte-order mark and a carriage return, or be blank") {
  std::string line = write_line(plain_message());
  line.back() = '\r';
  CHECK(read_line("\xEF\xBB\xBF" + line, kMaxSize, kNow).value().message.body == "hello");
  CHECK_FALSE(read_line(" \r", kMaxSize, kNow));
}

// The fields of a line that a person wrote, after its address and body.
std::string written(const std::string& fields) {
  return R"({"exchange":"x","routing_key":"k","body":"",)" + fields + "}";
}

TEST_CASE("times are read as people and databases write them") {
  const auto due = [](const std::string& time) {
    return read_line(written("\"due\":" + time), kMaxSize, kNow).value().message.due;
  };
  for (const std::string time :
       {"2030-05-17T09:30:00Z", "2030-05-17T09:30Z", "2030-05-17 09:30:00 UTC", "2030-05-17 11:30:00+02",
        "2030-05-17 11:30 +0200", " 2030-05-17 04:30:00.000 -05:00", "1905240600000"})
    CHECK_MESSAGE(due('"' + time + '"') == 1'905'240'600'000, time);
  CHECK(due("1905240600000") == 1'905'240'600'000);
  CHECK(due(R"("1h30m")") == kNow + 5'400'000);
  for (const std::string time : {"1905240600", "60000", R"("17/05/2030 09:30")", R"("2030-05-17")", R"("")", "true"})
    CHECK_MESSAGE(error_of(written("\"due\":" + time)).starts_with("due is not a time"), time);
  for (const std::string time : {"2030-05-17 09:30", "2030-05-17T09:30:00.5"})
    CHECK_MESSAGE(error_of(written(R"("due":")" + time + '"')).ends_with("needs an offset, such as Z or +01:00"), time);
}

TEST_CASE("headers and properties are read as they are shown") {
  const json::object headers{{"text", "é"},     {"wide", 1LL << 40},      {"real", 0.5},
                             {"void", nullptr}, {"CC", json::array{"a"}}, {"table", json::object{{"flag", true}}}};
  const json::object properties{{"delivery_mode", 1}, {"priority", 9}, {"timestamp", 1234}, {"message_id", "m"}};
  const std::string text = json_line(json::object{{"due", "now"},
                                                  {"exchange", ""},
                                                  {"routing_key", "q"},
                                                  {"body", ""},
                                                  {"headers", headers},
                                                  {"properties", properties}});
  const Line line = read_line(text, kMaxSize, kNow).value();
  json::object shown;
  describe_content(shown, line.message, 0);
  CHECK((shown["headers"] == headers));
  CHECK((shown["properties"] == properties));
  CHECK((!line.has_id && line.message.lane->vhost == "/"));
}

TEST_CASE("a line with an id keeps all its headers but for the sign of x-delay") {
  const auto properties = [](Millis delay_ms) {
    std::string table;
    proto::Writer writer(table);
    proto::write_text_field(writer, "x-delay-key", "k");
    proto::write_integer_field(writer, "x-delay", delay_ms);
    proto::write_flag_field(writer, "last", true);
    return with_property(proto::Property::kHeaders, table);
  };
  for (const Millis delay_ms : {5000, -5000}) {
    store::Message message = plain_message();
    message.properties = properties(delay_ms);
    CHECK(read_line(write_line(message), kMaxSize, kNow).value().message.properties == properties(-5000));
  }
}

TEST_CASE("what a person got wrong is named") {
  for (const auto& [fields, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"("id":"order-1")", "leave it out"},
           {R"("headers":[])", "headers is not a JSON object"},
           {R"("headers":{"x-delay":"soon"})", "x-delay is \"soon\""},
           {R"("headers":{"x-deliver-at":"2030-05-17T09:30:00Z"})", "put the time in due"},
           {R"("headers":{"x-delay-cancel":"k"})", "tarry cancel"},
           {R"("headers":{"x-delay-key":"a"},"key":"b")", "differ"},
           {R"("headers":{"n":18446744073709551615})", "too large"},
           {R"("headers":{},"properties":{"headers":{}})", "both"},
           {R"("headers":{},"properties_base64":"AAA=")", "both"},
           {R"("properties":{"contentType":"a/b"})", "the names are content_type"},
           {R"("properties":{"delivery_mode":3})", "delivery_mode is not a whole number from 1 to 2"},
           {R"("properties":{"type":true})", "type is not text"}}) {
    const std::string error = error_of(written(R"("due":"now",)" + fields));
    CHECK_MESSAGE(error.find(cause) != std::string::npos, error);
  }
}

TEST_CASE("a bad line is refused with its cause") {
  const auto names = [](const std::string& error, const char* cause) {
    CHECK_MESSAGE(error.find(cause) != std::string::npos, error);
  };
  names(error_of("{\"due"), "not one JSON object");
  names(error_of("{"), "jq -c");
  names(error_of("{}\r{}"), "carriage return");
  names(error_of("{},"), "comma");
  names(error_of("{\"body\":\"caf\xE9\"}"), "not UTF-8");
  names(error_of("[]"), "not a JSON object");
  names(error_of("{\0\"\0"s), "UTF-16");
  names(error_of(std::string(1000, '[')), "too deep");
  names(error_after_changing(R"("id":"1)", R"("id":"x)"), "id is not");
  names(error_after_changing("2030", "1969"), "due is not");
  names(error_after_changing("Z\"", "\""), "due is not");
  names(error_after_changing("orders", std::string(256, 'x')), "exchange is longer than 255");
  names(error_after_changing("hello", std::string(kMaxSize + 1, 'x')), "max_message_size");
  names(error_after_changing(R"("body")", R"("boddy")"), "body is missing");
  names(error_after_changing(R"("body")", R"("kee":"k","body")"), "unknown field \"kee\"");
  names(error_after_changing(R"("body")", R"("key":7,"body")"), "key is not a string");
  names(error_after_changing(R"("body")", R"("body_base64":"","body")"), "both");
  names(error_after_changing(R"("body")", R"("policy":{"nacked":"ignore"},"body")"), "nacked");
  names(
      error_after_changing(R"("body")", R"("failures":{"scheduled":"2030-01-01T00:00:00Z","kind":"bad luck"},"body")"),
      "kind is not");
  names(error_after_changing("AAA=", "A=A="), "not base64");
  names(error_after_changing("AAA=", "gAA="), "properties");

  const auto error_with = [](proto::Property property, std::string_view value) {
    store::Message message = plain_message();
    message.properties = with_property(property, value);
    return error_of(write_line(message));
  };
  std::string copies;
  proto::Writer writer(copies);
  proto::write_text_field(writer, "CC", "q");
  names(error_with(proto::Property::kHeaders, copies), "CC is not an array");
  names(error_with(proto::Property::kHeaders, "\1a?"), "unknown field type");
  names(error_with(proto::Property::kExpiration, "soon"), "expiration");
  names(error_with(proto::Property::kExpiration, "-1"), "expiration");
  names(error_with(proto::Property::kExpiration, "60000"), "accepted");
}

TEST_CASE("a damaged message is exported as a note that cannot be imported") {
  store::Message message = plain_message();
  message.damaged = true;
  CHECK(write_line(message).starts_with(kSkippedLine));
  CHECK(error_of(write_line(message)) != "accepted");
}

}  // namespace
}  // namespace tarry::http
