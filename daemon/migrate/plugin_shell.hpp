// Runs plugin_program.hpp on the broker, through the user's command for rabbitmqctl.
// That command need only pass on arguments and standard output: no file is shared, and standard input is not used.
#pragma once

#include <functional>

#include "proto/bytes.hpp"

namespace tarry::migrate {

using OnRecord = std::function<void(char kind, proto::Reader fields)>;

// `requests` is the inside of an Erlang list, with no single quote, backslash, dollar or backtick.
// Records are passed on as they come. Throws unless all requests were carried out.
void ask_plugin(const std::string& rabbitmqctl, std::string_view requests, const OnRecord& on_record = {});

}  // namespace tarry::migrate
