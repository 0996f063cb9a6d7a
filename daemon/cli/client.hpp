// The daemon's API, as the command line calls it.
#pragma once

#include "config/settings.hpp"
#include "daemon/http/handler.hpp"

namespace tarry::cli {

struct Call {
  std::string method, path;  // under /api/v1/
  http::Pairs query;
  std::string body;
  bool patient = false;  // the answer may be minutes in coming
};

// Takes the next piece of an answer, and the size of the whole if that is known.
using Sink = std::function<void(std::string_view piece, std::optional<std::uint64_t> total)>;

// Passes a successful answer to `sink`. Otherwise throws, with the daemon's words or a plain account of what failed.
void call_daemon(const config::Settings& settings, const Call& call, const Sink& sink);

std::string percent_encode(std::string_view bytes);

}  // namespace tarry::cli
