#include "daemon/http/api.hpp"

#include <fmt/format.h>

#include "daemon/http/line.hpp"
#include "daemon/log.hpp"

namespace tarry::http {
namespace {

struct Endpoint {
  std::string_view method, path;  // a path that ends in / is a prefix
  Response (*handler)(Api&, const Request&);
  Thread thread = Thread::kApi;
};

constexpr std::array<Endpoint, 16> kEndpoints{{
    {"GET", "/api/v1/status", get_status, Thread::kScrape},
    {"GET", "/api/v1/activity", get_activity, Thread::kScrape},
    {"GET", "/api/v1/due", get_due},
    {"GET", "/api/v1/messages", get_messages},
    {"GET", "/api/v1/messages/", get_message},
    {"POST", "/api/v1/cancel", post_edit},
    {"POST", "/api/v1/release", post_edit},
    {"POST", "/api/v1/reschedule", post_edit},
    {"POST", "/api/v1/pause", post_pause},
    {"POST", "/api/v1/resume", post_resume},
    {"GET", "/api/v1/exchanges", get_exchanges},
    {"POST", "/api/v1/exchanges/remember", post_remember},
    {"POST", "/api/v1/standstill", post_standstill},
    {"GET", "/api/v1/export", get_export},
    {"POST", "/api/v1/import", post_import},
    {"POST", "/api/v1/backup", post_backup},
}};

}  // namespace

Route Api::route(const Request& request) {
  for (const Endpoint& endpoint : kEndpoints) {
    if (endpoint.path.ends_with('/') ? !request.path.starts_with(endpoint.path) : request.path != endpoint.path)
      continue;
    if (request.method != endpoint.method) return wrong_method(endpoint.method);
    const auto call = [this, &endpoint](const Request& whole) {
      try {
        return endpoint.handler(*this, whole);
      } catch (const store::Unavailable& error) {
        throw Refusal(503, std::string("the store is not available: ") + error.what());
      }
    };
    const auto body_limit = endpoint.handler == post_import ? max_line_bytes(settings.max_message_size) : 0;
    return {endpoint.thread, call, static_cast<std::uint64_t>(body_limit)};
  }
  return answer(error_response(404, "the API has no such call"));
}

Millis Api::store_time() {
  Millis now = 0;
  bridge.on_store([&](store::Store& store) {
    store.count_by_minute(0, 0);  // a remote store knows the time only once it has answered
    now = store.now_us() / 1000;
  });
  return now;
}

Health Api::current_health() {
  Health now;
  bridge.on_network([&] { now = health(); });
  return now;
}

config::Settings Api::current_settings() {
  config::Settings now;
  bridge.on_network([&] { now = settings; });
  return now;
}

void log_change(const Request& request, std::string_view what) {
  std::string asked;
  for (const auto& [name, value] : request.query)
    if (name != "cursor") asked += fmt::format(" {}=\"{:.300}\"", name, value);
  log::info(fmt::format("{}, asked by {}{}{}", what, request.peer, asked.empty() ? "" : " with", asked));
}

}  // namespace tarry::http
