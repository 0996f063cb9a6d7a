// Reading the API's JSON answers.
#pragma once

#include <boost/json/parse.hpp>

#include "daemon/cli/verbs.hpp"
#include "daemon/http/json.hpp"

namespace tarry::cli {

namespace json = boost::json;

inline json::object ask(const Command& command, const Call& call) {
  std::string body;
  call_daemon(command.settings, call, [&](std::string_view piece, auto) { body += piece; });
  json::parse_options options;
  options.max_depth = 128;  // a message's headers may nest 64 deep
  return std::move(json::parse(body, {}, options).as_object());
}

inline std::int64_t number_of(const json::value& value) { return value.to_number<std::int64_t>(); }

inline std::string text_of(const json::value& value, std::string_view if_null = "") {
  return std::string(value.is_null() ? if_null : std::string_view(value.as_string()));
}

inline std::string exchange_name(const json::value& value) { return value == "" ? "(default)" : text_of(value); }

// "exchange orders in vhost /; vhost shop"
inline std::string describe_pauses(const json::value& pauses) {
  std::string text;
  for (const json::value& pause : pauses.as_array()) {
    const json::value &vhost = pause.at("vhost"), &exchange = pause.at("exchange");
    text += text.empty() ? "" : "; ";
    text += exchange.is_null() ? "all exchanges" : "exchange " + exchange_name(exchange);
    if (!vhost.is_null()) text += " in vhost " + text_of(vhost);
  }
  return text;
}

// The query for the call after the one that gave this answer. Nothing if that was the last.
inline std::optional<http::Pairs> next_query(const Command& command, const json::object& answer) {
  if (answer.at("cursor").is_null()) return std::nullopt;
  http::Pairs query = command.query;
  query.emplace_back("cursor", text_of(answer.at("cursor")));
  return query;
}

}  // namespace tarry::cli
