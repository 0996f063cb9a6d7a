#include "daemon/http/server.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "daemon/http/api.hpp"
#include "daemon/http/dashboard.hpp"
#include "daemon/http/listener.hpp"
#include "daemon/http/metrics.hpp"
#include "daemon/http/token.hpp"

namespace tarry::http {
namespace {

using namespace std::chrono_literals;

constexpr auto kActivityPeriod = 2s;

Millis wall_clock() { return store::system_clock_us() / 1000; }

Response plain(unsigned status, std::string text) { return {status, "text/plain; charset=utf-8", std::move(text)}; }

Response dashboard_page(const DashboardFile& file) {
  constexpr const char* kPolicy =
      "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
      "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
  return {200, std::string(file.type), std::string(file.content), {{"Content-Security-Policy", kPolicy}}};
}

Response unauthorized() {
  Response response = error_response(401, "send the token from the file api-token in data_dir, as a bearer token");
  response.headers = {{"WWW-Authenticate", "Bearer realm=\"tarry\""}};
  return response;
}

// This page is open to all, so it leaves out the errors' texts, which name hosts and users.
Response readiness(const Health& health) {
  if (health.ready()) return plain(200, "ready\n");
  std::string why;
  if (!health.broker_up) why += "the broker is not reachable\n";
  if (!health.store_writable) why += "the store takes no writes\n";
  if (health.disk_low) why += "free disk space is below min_free_disk\n";
  return plain(503, why);
}

class Site : public Server {
 public:
  Site(boost::asio::io_context& io, const config::Settings& settings, storage::Access& store,
       std::function<Health()> health, std::function<Controls&()> controls)
      : token_(ensure_token(settings.data_dir)),
        bridge_([&io](Bridge::Task task) { boost::asio::post(io, std::move(task)); }, store),
        api_{bridge_, settings, counters_, std::move(health), std::move(controls)},
        ticker_(io),
        listener_(listen(io, settings.http, [this](const Request& request) { return route(request); })) {
    remove_backup_remains(settings);
    tick_later();
  }
  ~Site() override { bridge_.stop(); }

  Events& events() override { return counters_; }

 private:
  Route route(const Request& request) {
    if (request.path.starts_with("/api/"))
      return bears_token(request.authorization, token_) ? api_.route(request) : answer(unauthorized());
    if (request.method != "GET" && request.method != "HEAD") return wrong_method("GET, HEAD");
    if (request.path == "/healthz") return answer(plain(200, "ok\n"));
    if (request.path == "/readyz") return answer(readiness(api_.health()));
    if (request.path == "/metrics") return {Thread::kScrape, [this](const Request&) { return scrape(); }};
    for (const DashboardFile& file : dashboard_files())
      if (file.path == (request.path == "/" ? "/index.html" : request.path)) return answer(dashboard_page(file));
    return answer(error_response(404, "there is no such page"));
  }

  Response scrape() {
    const Survey& survey = surveyor_.take();
    Totals totals;
    bridge_.on_network([&] { totals = counters_.totals(); });
    return {200, "text/plain; version=0.0.4; charset=utf-8",
            render_metrics(std::move(totals), api_.current_health(), survey)};
  }

  void tick_later() {
    ticker_.expires_after(kActivityPeriod);
    ticker_.async_wait([this](boost::system::error_code) {
      counters_.tick(wall_clock());
      tick_later();
    });
  }

  std::string token_;
  Counters counters_{wall_clock()};
  Bridge bridge_;
  Api api_;
  Surveyor surveyor_{bridge_, false};
  boost::asio::steady_timer ticker_;
  std::unique_ptr<Listener> listener_;  // last, so that its threads end before what they use
};

}  // namespace

std::unique_ptr<Server> serve(boost::asio::io_context& io, const config::Settings& settings, storage::Access& store,
                              std::function<Health()> health, std::function<Controls&()> controls) {
  return std::make_unique<Site>(io, settings, store, std::move(health), std::move(controls));
}

}  // namespace tarry::http
