// Declares that were written for the delayed-message plugin.
#pragma once

#include "proto/methods.hpp"

namespace tarry::proxy {

inline constexpr proto::Bytes kDelayedType = "x-delayed-message";

// Nothing unless it declares a delayed exchange, and empty if it gives no usable x-delayed-type.
std::optional<proto::Bytes> delayed_type_of(const proto::ExchangeDeclare& declare);

// The plugin's refusal to create an exchange with no usable x-delayed-type.
proto::Close missing_delayed_type();

// The broker's refusal of a declare in other words, if the cause is that the plugin's exchange is still there.
std::optional<proto::Close> explain_plugin_exchange(const proto::Close& refusal);

// Nothing unless it is text. Arguments that cannot be read are for the broker to complain about.
std::optional<proto::Bytes> text_argument(proto::Bytes arguments, proto::Bytes name);
// For one that text_argument has found.
std::string with_text_argument(proto::Bytes arguments, proto::Bytes name, proto::Bytes text);

// The route that gives the exchange an inlet, as YAML.
std::string inlet_route(proto::Bytes vhost, proto::Bytes exchange);

}  // namespace tarry::proxy
