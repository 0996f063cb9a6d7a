// RabbitMQ's permissions and policies, which name things by regular expression.
#pragma once

#include <optional>

#include "daemon/migrate/topology.hpp"

namespace tarry::migrate {

// Nothing if the pattern uses syntax that only the broker knows.
std::optional<bool> matches(const std::string& pattern, const std::string& name);

// `right` is "configure", "write" or "read". Nothing as above.
std::optional<bool> allows(const json::value& permission, std::string_view right, const std::string& name);

// Whether the user is known to lack the right. Users from LDAP or OAuth 2 are not known to the management API.
bool lacks(const Topology& topology, const std::string& user, std::string_view right, const Name& name);

// A pattern that matches this name alone.
std::string pattern_for(std::string_view name);

}  // namespace tarry::migrate
