// Addresses and URLs. Each throws Error, which does not repeat the text.
#pragma once

#include <string_view>

#include "config/error.hpp"
#include "config/settings.hpp"

namespace tarry::config {

// "127.0.0.1:5673", "[::1]:5673", or a port alone, which means loopback.
Endpoint parse_endpoint(std::string_view text);
// "amqp://user:password@host:5672" or amqps://. A vhost after it is allowed and not used.
Broker parse_broker(std::string_view text);

bool is_loopback(const Endpoint& endpoint);

}  // namespace tarry::config
