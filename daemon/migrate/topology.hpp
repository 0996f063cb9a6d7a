// What a broker has, in the JSON that its management API and its definitions files share.
#pragma once

#include <algorithm>
#include <boost/json/value.hpp>
#include <string>

namespace tarry::migrate {

namespace json = boost::json;

inline constexpr std::string_view kPluginType = "x-delayed-message";
inline constexpr std::string_view kDelayedType = "x-delayed-type";

struct Topology {
  json::array exchanges, queues, bindings, policies, parameters, permissions;
  // Only a running broker tells these. The last three are empty where its statistics are off.
  json::array operator_policies, users, nodes, connections, channels, consumers;
  json::value overview;
};

// A vhost, and an exchange or queue in it.
using Name = std::pair<std::string, std::string>;

// The member at the end of a path of names, or null. The broker leaves much out, and writes [] for an empty object.
template <typename... Rest>
const json::value& field(const json::value& value, std::string_view name, const Rest&... rest) {
  static const json::value kNothing;
  const json::value* member = value.is_object() ? value.get_object().if_contains(name) : nullptr;
  if constexpr (sizeof...(rest) == 0)
    return member ? *member : kNothing;
  else
    return field(member ? *member : kNothing, rest...);
}

// These are empty or 0 where there is nothing of that type.
template <typename... Path>
std::string text(const json::value& value, const Path&... path) {
  const json::string* found = field(value, path...).if_string();
  return found ? std::string(*found) : "";
}

template <typename... Path>
std::int64_t number(const json::value& value, const Path&... path) {
  const std::int64_t* found = field(value, path...).if_int64();
  return found ? *found : 0;
}

inline json::object members(const json::value& value) {
  return value.is_object() ? value.get_object() : json::object();
}
inline json::array items(const json::value& value) { return value.is_array() ? value.get_array() : json::array(); }

inline bool has_tag(const json::value& user, const char* tag) {
  return std::ranges::count(items(field(user, "tags")), json::value(tag)) > 0;
}

inline Name name_of(const json::value& thing) { return {text(thing, "vhost"), text(thing, "name")}; }

}  // namespace tarry::migrate
