// HTTP as the command line speaks it: to the daemon's API, and to the broker's.
#pragma once

#include <chrono>

#include "config/settings.hpp"
#include "daemon/http/handler.hpp"
#include "daemon/net/tls.hpp"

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

struct Server {
  std::string name;
  config::Endpoint address;
  std::string if_absent, if_foreign;  // the errors for when nothing listens, and for an answer that is not HTTP
  std::chrono::seconds patience;
  std::optional<net::TlsContext> tls;
};

struct Answer {
  unsigned status;
  std::string body;  // less what a sink has taken
};

// Connects, and only then asks for the request's bytes. The body of a 200 goes to `sink`, if there is one.
Answer call_server(const Server& server, const std::function<std::string()>& request, const Sink& sink = {});

std::string percent_encode(std::string_view bytes);

}  // namespace tarry::cli
