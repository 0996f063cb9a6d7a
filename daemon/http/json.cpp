#include "daemon/http/json.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/locale/utf.hpp>

#include "daemon/http/selection.hpp"
#include "daemon/text.hpp"
#include "proto/content.hpp"
#include "proto/table.hpp"

namespace tarry::http {
namespace {

const unsigned char* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

std::string as_utf8(std::string_view bytes) { return is_utf8(bytes) ? std::string(bytes) : printable(bytes); }

// Its depth must have been checked.
json::value field_value(const proto::Value& value) {
  if (const auto text = value.text()) return json::string(as_utf8(*text));
  if (const auto integer = value.integer()) return *integer;
  if (const auto real = value.real()) return *real;
  proto::Reader reader(value.bytes);
  if (value.tag == 't') return reader.u8() != 0;
  if (value.tag == 'T') return reader.u64();
  if (value.tag == 'A') {
    json::array items;
    while (!reader.done()) items.push_back(field_value(proto::read_value(reader)));
    return items;
  }
  if (value.tag != 'F') return nullptr;
  json::object table;
  while (!reader.done()) {
    const proto::Field field = proto::read_field(reader);
    table.emplace(as_utf8(field.name), field_value(field.value));
  }
  return table;
}

void describe_properties(json::object& object, const proto::Properties& properties) {
  using proto::Property;
  json::object described;
  for (std::uint8_t i = 0; i < proto::kPropertyCount; ++i) {
    const Property property{i};
    const auto bytes = properties.get(property);
    if (!bytes || property == Property::kHeaders) continue;
    const bool is_octet = property == Property::kDeliveryMode || property == Property::kPriority;
    described[kPropertyNames[i]] = field_value({is_octet ? 'B' : property == Property::kTimestamp ? 'T' : 'S', *bytes});
  }
  object["properties"] = std::move(described);
  proto::check_table(properties.headers());
  object["headers"] = field_value({'F', properties.headers()});
}

// At most `limit` bytes, not ending inside a UTF-8 character.
std::string_view head_of(std::string_view bytes, std::size_t limit) {
  for (int back = 0; back < 3 && limit > 0 && limit < bytes.size() && (bytes[limit] & 0xC0) == 0x80; ++back) --limit;
  return bytes.substr(0, limit);
}

}  // namespace

std::string json_line(const json::value& value) {
  const std::string text = json::serialize(value);
  std::string line;
  line.reserve(text.size() + 1);
  // JSON itself escapes only the controls below U+0020. U+0080 to U+009F are the bytes C2 80 to C2 9F.
  std::size_t copied = 0;
  for (std::size_t at = 0; (at = text.find('\xC2', at)) != std::string::npos; ++at) {
    const auto code = static_cast<unsigned char>(text[at + 1]);
    if (code > 0x9F) continue;
    line.append(text, copied, at - copied).append(fmt::format("\\u{:04x}", code));
    copied = at + 2;
  }
  line.append(text, copied).push_back('\n');
  return line;
}

Response json_response(const json::value& value) { return {.body = json_line(value)}; }

Response error_response(unsigned status, std::string_view text) {
  return {.status = status, .body = json_line(json::object{{"error", printable(text)}})};
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), unsigned_data(bytes), static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  const std::size_t padding = text.size() - std::min(text.find('='), text.size());
  if (text.size() % 4 != 0 || padding > 2 || !text.ends_with(std::string(padding, '='))) return std::nullopt;
  std::string bytes(text.size() / 4 * 3, '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()), unsigned_data(text),
                                   static_cast<int>(text.size()));
  if (size != static_cast<int>(bytes.size())) return std::nullopt;
  bytes.resize(bytes.size() - padding);
  return bytes;
}

bool is_utf8(std::string_view bytes) {
  namespace utf = boost::locale::utf;
  for (auto at = bytes.begin(); at != bytes.end();)
    if (!utf::is_valid_codepoint(utf::utf_traits<char>::decode(at, bytes.end()))) return false;
  return true;
}

bool is_text(std::string_view bytes) {
  const auto is_control = [](unsigned char c) { return (c < ' ' && c != '\t' && c != '\n' && c != '\r') || c == 0x7F; };
  return std::ranges::none_of(bytes, is_control) && is_utf8(bytes);
}

void put_name(json::object& object, const std::string& name, std::string_view bytes) {
  object[name] = as_utf8(bytes);
  if (!is_utf8(bytes)) object[name + "_base64"] = to_base64(bytes);
}

void put_optional_name(json::object& object, const std::string& name, std::optional<std::string_view> bytes) {
  if (bytes)
    put_name(object, name, *bytes);
  else
    object[name] = nullptr;
}

void put_exact(json::object& object, const std::string& name, std::string_view bytes) {
  if (is_text(bytes))
    object[name] = bytes;
  else
    object[name + "_base64"] = to_base64(bytes);
}

json::object describe(const store::Message& message) {
  const auto unless_empty = [](std::string_view text) { return text.empty() ? std::nullopt : std::optional(text); };
  json::object object{{"id", message.id.text()}};
  put_optional_name(object, "key", unless_empty(message.key));
  object["due"] = format_rfc3339(message.due);
  put_name(object, "vhost", message.lane->vhost);
  put_name(object, "exchange", message.lane->exchange);
  put_name(object, "routing_key", message.routing_key);
  put_optional_name(object, "route", unless_empty(message.lane->route));
  object["size"] = message.body_size;
  object["state"] = state_of(message);
  object["attempts"] = message.failures.attempts;
  put_optional_name(object, "last_error", unless_empty(message.failures.last_error));
  object["accepted"] = format_rfc3339(message.id.stamp_ns / 1'000'000);
  object["scheduled"] = format_rfc3339(message.scheduled());
  if (message.damaged) object["damaged"] = true;
  return object;
}

void describe_content(json::object& object, const store::Message& message, std::size_t body_limit) {
  if (message.damaged) return;
  put_name(object, "to_exchange", message.target_exchange());
  put_name(object, "to_routing_key", message.target_routing_key());
  try {
    describe_properties(object, proto::Properties(message.properties));
  } catch (const proto::Malformed& error) {
    object["properties_error"] = error.what();
  }
  put_exact(object, "body", head_of(message.body, body_limit));
  object["body_truncated"] = message.body.size() > body_limit;
}

}  // namespace tarry::http
