// The properties and headers of an imported line. These functions throw BadLine.
#pragma once

#include <boost/json/object.hpp>

#include "daemon/http/line.hpp"

namespace tarry::http {

// An AMQP table, without its size.
std::string encode_table(const boost::json::object& table);

// From the objects that `tarry show --json` prints. The message is persistent unless they say otherwise.
std::string encode_properties(const boost::json::object& properties, const std::optional<boost::json::object>& headers);

// Checks that the broker will take the properties, and negates a positive x-delay.
// A line with no id may have its key in x-delay-key, as a publish does.
void prepare_for_release(Line& line);

}  // namespace tarry::http
