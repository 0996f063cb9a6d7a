// Requests and responses as handlers see them, with no sockets.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace tarry::http {

using Pairs = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string method, path;
  Pairs query;  // decoded
  std::string body;
  std::string authorization, peer;
};

struct Response {
  unsigned status = 200;
  std::string type = "application/json";
  std::string body;
  Pairs headers;
  // If set, gives the body a piece at a time, and an empty piece at its end. Throwing cuts the connection.
  std::function<std::string()> stream;
  std::optional<std::uint64_t> stream_bytes;
};

// Thrown by a handler to answer with this status and text.
struct Refusal : std::runtime_error {
  Refusal(unsigned code, const std::string& text) : std::runtime_error(text), status(code) {}
  unsigned status;
};

struct BadRequest : Refusal {
  explicit BadRequest(const std::string& text) : Refusal(400, text) {}
};

Response error_response(unsigned status, std::string_view text);

// Only what is instant runs on the network thread, which moves all AMQP traffic. Scrapes and status have their
// own, so that API calls which wait for a hanging store cannot hold them up.
enum class Thread : std::uint8_t { kNetwork, kScrape, kApi };

struct Route {
  Thread thread;
  std::function<Response(const Request&)> handler;
  std::uint64_t body_limit = 0;
};

inline Route answer(Response response) {
  return {Thread::kNetwork, [response = std::move(response)](const Request&) { return response; }};
}

inline Route wrong_method(std::string_view allowed) {
  Response response = error_response(405, "the method must be " + std::string(allowed));
  response.headers.emplace_back("Allow", allowed);
  return answer(std::move(response));
}

// Called on the network thread, before the request's body is read.
using Router = std::function<Route(const Request&)>;

}  // namespace tarry::http
