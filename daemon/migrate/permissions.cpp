#include "daemon/migrate/permissions.hpp"

#include <regex>

namespace tarry::migrate {

std::optional<bool> matches(const std::string& pattern, const std::string& name) {
  // std::regex would take these escapes for plain letters.
  static const std::regex kForeignEscape(R"(\\[AzZQEhHKpPRG])");
  try {
    if (std::regex_search(pattern, kForeignEscape)) return std::nullopt;
    return std::regex_search(name, std::regex(pattern));
  } catch (const std::regex_error&) {
    return std::nullopt;
  }
}

std::optional<bool> allows(const json::value& permission, std::string_view right, const std::string& name) {
  const std::string pattern = text(permission, right);
  return pattern.empty() ? false : matches(pattern, name);
}

bool lacks(const Topology& topology, const std::string& user, std::string_view right, const Name& name) {
  for (const json::value& permission : topology.permissions)
    if (text(permission, "user") == user && text(permission, "vhost") == name.first)
      return allows(permission, right, name.second) == false;
  return std::ranges::any_of(topology.users, [&](const json::value& known) { return text(known, "name") == user; });
}

std::string pattern_for(std::string_view name) {
  std::string pattern = "^";
  for (const char c : name) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern + "$";
}

}  // namespace tarry::migrate
