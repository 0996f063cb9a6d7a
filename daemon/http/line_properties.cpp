#include "daemon/http/line_properties.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "daemon/http/json.hpp"
#include "daemon/http/params.hpp"
#include "daemon/intake/headers.hpp"
#include "daemon/text.hpp"

namespace tarry::http {
namespace {

using proto::Bytes;
using proto::Property;

constexpr Millis kMaxExpiration = 315'360'000'000;  // RabbitMQ's ten years

void write_table(proto::Writer& writer, const json::object& table);

void write_value(proto::Writer& writer, const json::value& value) {
  if (value.is_uint64()) throw BadLine(fmt::format("a header's number, {}, is too large", value.get_uint64()));
  if (value.is_string())
    writer.u8('S').long_text(value.get_string());
  else if (value.is_int64() && std::in_range<std::int32_t>(value.get_int64()))
    writer.u8('I').number(static_cast<std::int32_t>(value.get_int64()));
  else if (value.is_int64())
    writer.u8('l').i64(value.get_int64());
  else if (value.is_double())
    writer.u8('d').u64(std::bit_cast<std::uint64_t>(value.get_double()));
  else if (value.is_bool())
    writer.u8('t').u8(value.get_bool() ? 1 : 0);
  else if (value.is_object())
    writer.u8('F').sized([&](proto::Writer&) { write_table(writer, value.get_object()); });
  else if (value.is_array())
    writer.u8('A').sized([&](proto::Writer&) {
      for (const json::value& item : value.get_array()) write_value(writer, item);
    });
  else
    writer.u8('V');
}

void write_table(proto::Writer& writer, const json::object& table) {
  for (const auto& field : table) {
    if (field.key().size() > proto::kMaxShortText) throw BadLine("a header's name is longer than 255 bytes");
    write_value(writer.short_text(field.key()), field.value());
  }
}

std::string property_bytes(Property property, const json::value& value) {
  const auto wrong = [&](std::string_view what) {
    return BadLine(fmt::format("properties: {} is not {}", kPropertyNames[static_cast<std::size_t>(property)], what));
  };
  const auto number = [&](std::int64_t least, std::int64_t most) {
    json::error_code error;
    const auto whole = value.to_number<std::int64_t>(error);
    if (error || whole < least || whole > most)
      throw wrong(
          fmt::format("a whole number from {} to {}{}", least, most, value.is_string() ? ": drop the quotes" : ""));
    return whole;
  };
  std::string bytes;
  proto::Writer writer(bytes);
  if (property == Property::kDeliveryMode) {
    writer.u8(static_cast<std::uint8_t>(number(1, 2)));
  } else if (property == Property::kPriority) {
    writer.u8(static_cast<std::uint8_t>(number(0, UINT8_MAX)));
  } else if (property == Property::kTimestamp) {
    writer.i64(number(0, INT64_MAX));
  } else if (property == Property::kHeaders) {
    if (!value.is_object()) throw wrong("a JSON object");
    write_table(writer, value.get_object());
  } else if (value.is_int64()) {
    bytes = std::to_string(value.get_int64());
  } else {
    if (!value.is_string() || value.get_string().size() > proto::kMaxShortText) throw wrong("text of up to 255 bytes");
    bytes = value.get_string();
  }
  return bytes;
}

void check(const proto::Properties& properties, const intake::Headers& headers) {
  proto::check_table(properties.headers());
  if (headers.cc && headers.cc->tag != 'A') throw proto::Malformed("header CC is not an array");
  if (headers.bcc && headers.bcc->tag != 'A') throw proto::Malformed("header BCC is not an array");
  Bytes expiration = properties.get(Property::kExpiration).value_or("0");
  if (expiration.starts_with('+')) expiration.remove_prefix(1);
  if (const auto ms = parse_integer(expiration); !ms || *ms < 0 || *ms > kMaxExpiration)
    throw proto::Malformed("expiration is not a number of milliseconds that the broker takes");
}

std::string with_delay_negated(Bytes table, Millis delay_ms) {
  std::string out;
  for (proto::Reader reader(table); !reader.done();) {
    const proto::Field field = proto::read_field(reader);
    out += field.name == intake::kDelay ? intake::released_headers(field.whole, {-delay_ms}) : std::string(field.whole);
  }
  return out;
}

// What steers a publish must not be passed over in silence.
std::string take_steering_headers(Line& line, const intake::Headers& headers, Bytes table) {
  if (headers.deliver_at) throw BadLine("header x-deliver-at has no effect in an import: put the time in due");
  if (headers.cancel) throw BadLine("header x-delay-cancel has no effect in an import: use tarry cancel");
  const std::string key = headers.key_text();
  std::string& own = line.message.key;
  if (!key.empty() && !own.empty() && key != own) throw BadLine("key and header x-delay-key differ");
  if (own.empty()) own = key;
  return intake::released_headers(table, {});
}

}  // namespace

std::string encode_table(const json::object& table) { return property_bytes(Property::kHeaders, table); }

std::string encode_properties(const json::object& properties, const std::optional<json::object>& headers) {
  std::array<std::string, proto::kPropertyCount> values;
  proto::Properties encoded;
  const auto set = [&](Property property, const json::value& value) {
    encoded.set(property, values[static_cast<std::size_t>(property)] = property_bytes(property, value));
  };
  set(Property::kDeliveryMode, 2);
  for (const auto& field : properties) {
    const auto* const name = std::ranges::find(kPropertyNames, std::string_view(field.key()));
    if (name == kPropertyNames.end())
      throw BadLine(fmt::format("unknown property \"{:.64}\": the names are {}", printable(field.key()),
                                fmt::join(kPropertyNames, ", ")));
    if (!field.value().is_null()) set(static_cast<Property>(name - kPropertyNames.begin()), field.value());
  }
  if (headers && encoded.get(Property::kHeaders)) throw BadLine("it has headers both inside properties and outside");
  if (headers) set(Property::kHeaders, *headers);
  return encoded.encoded();
}

void prepare_for_release(Line& line) try {
  proto::Properties properties(line.message.properties);
  const intake::Headers headers(properties.headers());
  check(properties, headers);
  try {
    line.delay_ms = headers.delay_ms().value_or(0);
  } catch (const intake::BadHeader&) {
    if (!line.has_id) throw;  // an export may have a message that was parked for it
  }
  if (properties.headers().empty() || (line.has_id && line.delay_ms == 0)) return;
  std::string table(properties.headers());
  if (!line.has_id) table = take_steering_headers(line, headers, table);
  if (line.delay_ms > 0) table = with_delay_negated(table, line.delay_ms);
  properties.set(Property::kHeaders, table);
  line.message.properties = properties.encoded();
} catch (const proto::Malformed& error) {
  throw BadLine(std::string("properties: ") + error.what());
} catch (const intake::BadHeader& error) {
  throw BadLine(error.what());
}

}  // namespace tarry::http
