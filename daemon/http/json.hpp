// Bytes and messages as JSON.
#pragma once

#include <boost/json/value.hpp>

#include "daemon/http/handler.hpp"
#include "proto/content.hpp"
#include "store/message.hpp"

namespace tarry::http {

namespace json = boost::json;

// In the order of proto::Property.
inline constexpr std::array<const char*, proto::kPropertyCount> kPropertyNames{
    "content_type", "content_encoding", "headers",   "delivery_mode", "priority", "correlation_id", "reply_to",
    "expiration",   "message_id",       "timestamp", "type",          "user_id",  "app_id",         "cluster_id"};

// With its newline, and with no control character that a terminal would obey.
std::string json_line(const json::value& value);
Response json_response(const json::value& value);

std::string to_base64(std::string_view bytes);
std::optional<std::string> from_base64(std::string_view text);

bool is_utf8(std::string_view bytes);
// Whether it reads as text: UTF-8 with no control characters but white space.
bool is_text(std::string_view bytes);

// Sets `name`. Bytes that are not UTF-8 are made printable there, and are exact in `name`_base64.
void put_name(json::object& object, const std::string& name, std::string_view bytes);
// As put_name, but null if there are none.
void put_optional_name(json::object& object, const std::string& name, std::optional<std::string_view> bytes);
// Sets `name` if the bytes are text, and else `name`_base64.
void put_exact(json::object& object, const std::string& name, std::string_view bytes);

// What a list tells of a message.
json::object describe(const store::Message& message);
// Adds its properties, its headers, and at most `body_limit` bytes of its body.
void describe_content(json::object& object, const store::Message& message, std::size_t body_limit);

}  // namespace tarry::http
