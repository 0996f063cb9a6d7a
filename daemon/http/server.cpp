#include "daemon/http/server.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "daemon/http/bridge.hpp"
#include "daemon/http/listener.hpp"
#include "daemon/http/metrics.hpp"
#include "daemon/http/token.hpp"
#include "daemon/text.hpp"

namespace tarry::http {
namespace {

using namespace std::chrono_literals;

constexpr auto kScrapePatience = 1s;
constexpr auto kActivityPeriod = 2s;

Millis wall_clock() { return store::system_clock_us() / 1000; }

Response plain(unsigned status, std::string text) { return {status, "text/plain; charset=utf-8", std::move(text)}; }

Route answer(Response response) {
  return {Thread::kNetwork, [response = std::move(response)](const Request&) { return response; }};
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
       std::function<Health()> health)
      : health_(std::move(health)),
        token_(ensure_token(settings.data_dir)),
        bridge_([&io](Bridge::Task task) { boost::asio::post(io, std::move(task)); }, store),
        ticker_(io),
        listener_(listen(io, settings.http, [this](const Request& request) { return route(request); })) {
    tick_later();
  }
  ~Site() override { bridge_.stop(); }

  Events& events() override { return counters_; }

 private:
  Route route(const Request& request) {
    if (request.method != "GET" && request.method != "HEAD") {
      Response response = error_response(405, "this page takes only GET");
      response.headers = {{"Allow", "GET, HEAD"}};
      return answer(response);
    }
    if (request.path == "/healthz") return answer(plain(200, "ok\n"));
    if (request.path == "/readyz") return answer(readiness(health_()));
    if (request.path == "/metrics") return {Thread::kScrape, [this](const Request&) { return scrape(); }};
    return answer(error_response(404, "there is no such page"));
  }

  Response scrape() {
    const bool fresh = refresh_summary();
    Readings readings{.summary = known_.summary, .summary_time = known_.time, .summary_fresh = fresh};
    bridge_.on_network([&] {
      readings.totals = counters_.totals();
      readings.health = health_();
    });
    return {200, "text/plain; version=0.0.4; charset=utf-8", render_metrics(std::move(readings))};
  }

  // A store that hangs is asked once, and waited for once.
  bool refresh_summary() {
    if (asking_ && !bridge_.wait(*asking_, 0s)) return false;
    if (asking_ && !asking_->error) known_ = std::move(asked_);
    asking_ =
        bridge_.start_on_store([this](store::Store& store) { asked_ = {store.summary(), store.now_us() / 1000}; });
    if (!bridge_.wait(*asking_, kScrapePatience) || std::exchange(asking_, nullptr)->error) return false;
    known_ = std::move(asked_);
    return true;
  }

  void tick_later() {
    ticker_.expires_after(kActivityPeriod);
    ticker_.async_wait([this](boost::system::error_code) {
      counters_.tick(wall_clock());
      tick_later();
    });
  }

  struct TimedSummary {
    store::Summary summary;
    Millis time = 0;
  };

  std::function<Health()> health_;
  std::string token_;
  Counters counters_{wall_clock()};
  Bridge bridge_;
  // These three belong to the scrape thread, but for asked_ while asking_ runs.
  TimedSummary known_, asked_;
  std::shared_ptr<const Bridge::Call> asking_;
  boost::asio::steady_timer ticker_;
  std::unique_ptr<Listener> listener_;  // last, so that its threads end before what they use
};

}  // namespace

std::unique_ptr<Server> serve(boost::asio::io_context& io, const config::Settings& settings, storage::Access& store,
                              std::function<Health()> health) {
  return std::make_unique<Site>(io, settings, store, std::move(health));
}

}  // namespace tarry::http
