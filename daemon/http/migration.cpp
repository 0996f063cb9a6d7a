// The calls that `tarry migrate` makes while it replaces exchanges and queues.
#include <fmt/format.h>

#include <thread>

#include "config/error.hpp"
#include "config/units.hpp"
#include "daemon/http/api.hpp"
#include "daemon/http/json.hpp"

namespace tarry::http {
namespace {

using namespace std::chrono_literals;

constexpr Millis kLongestStandstillMs = 60'000;

std::string required(Params& params, const std::string& name) {
  const auto text = params.nonempty(name);
  if (!text || text->size() > proto::kMaxShortText) throw BadRequest(name + " must be given, in at most 255 bytes");
  return *text;
}

Millis length_of(const std::string& text) try {
  const Millis ms = config::parse_duration(text);
  if (ms > kLongestStandstillMs) throw BadRequest("for: a standstill lasts 60s at most; call again to renew it");
  return ms;
} catch (const config::Error& error) {
  throw BadRequest(std::string("for: ") + error.what());
}

// Asks the network thread until it says yes, and returns whether it has.
bool wait_until(Api& api, std::chrono::milliseconds patience, const std::function<bool()>& ask) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (bool yes = false;; std::this_thread::sleep_for(5ms)) {
    api.bridge.on_network([&] { yes = ask(); });
    if (yes || std::chrono::steady_clock::now() >= deadline) return yes;
  }
}

}  // namespace

Response post_remember(Api& api, const Request& request) {
  Params params(request.query);
  const store::DelayedExchange exchange{required(params, "vhost"), required(params, "exchange"),
                                        required(params, "type")};
  params.finish();
  if (!wait_until(api, 10s, [&] { return api.controls().remember_delayed(exchange); }))
    throw store::Unavailable("it has taken no writes for 10 s");
  log_change(request, "recorded a delayed exchange");
  return json_response(json::object{{"remembered", true}});
}

Response post_standstill(Api& api, const Request& request) {
  Params params(request.query);
  const std::string vhost = required(params, "vhost");
  const Millis for_ms = length_of(required(params, "for"));
  const std::vector<std::string> queues = params.all("queue");
  const proxy::Standstill standstill{{queues.begin(), queues.end()}, params.flag("only_consumers")};
  params.finish();
  api.bridge.on_network([&] { api.controls().stand_still(vhost, standstill, for_ms); });
  log_change(request, for_ms > 0 ? "holding a vhost still" : "ended a standstill");
  std::optional<std::string> moving;
  const bool still = for_ms > 0 && wait_until(api, 2s, [&] { return !(moving = api.controls().still_moving(vhost)); });
  json::object answer{{"still", still}};
  put_optional_name(answer, "waiting_for", moving);
  return json_response(answer);
}

}  // namespace tarry::http
