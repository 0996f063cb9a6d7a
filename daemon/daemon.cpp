#include "daemon/daemon.hpp"

#include <systemd/sd-daemon.h>

#include <csignal>

#include "config/load.hpp"
#include "config/secret.hpp"
#include "daemon/core.hpp"
#include "daemon/http/server.hpp"
#include "daemon/net/loop.hpp"
#include "daemon/process.hpp"
#include "daemon/stores.hpp"
#include "daemon/text.hpp"
#include "daemon/version.hpp"
#include "store/postgres/connection.hpp"

namespace tarry {
namespace {

using config::Settings;

constexpr Millis kTickMs = 200;
constexpr Millis kStopMs = 8000;
constexpr std::chrono::seconds kStopStore(4);
// When the store's thread has said nothing for this long, /readyz tells of it, and then systemd's watchdog.
constexpr Millis kStoreSlowMs = 10'000, kStoreStuckMs = 60'000;

// If it is not known it reads as no limit, and a full disk shows as a failed commit.
std::int64_t free_disk_bytes(const std::filesystem::path& directory) {
  std::error_code unknown;
  return static_cast<std::int64_t>(
      std::min<std::uintmax_t>(std::filesystem::space(directory, unknown).available, INT64_MAX));
}

// Puts back what cannot change while the daemon runs, and says if it has.
void keep_fixed_settings(Settings& fresh, const Settings& running) {
  const auto keep = [](const char* name, auto& wanted, const auto& value) {
    if (std::exchange(wanted, value) != value) log::warn(fmt::format("a change to {} needs a restart", name));
  };
  keep("listen", fresh.listen, running.listen);
  keep("upstream", fresh.upstream, running.upstream);
  keep("upstream_password_file", fresh.upstream_password_file, running.upstream_password_file);
  keep("http", fresh.http, running.http);
  keep("data_dir", fresh.data_dir, running.data_dir);
  keep("store", fresh.postgres_url, running.postgres_url);
  keep("store_password_file", fresh.store_password_file, running.store_password_file);
  if (fresh.tls && running.tls) return keep("tls.listen", fresh.tls->listen, running.tls->listen);
  if (fresh.tls || running.tls) log::warn("turning tls on or off needs a restart");
  fresh.tls = running.tls;
}

// Gives the core its sockets, threads and clocks, and deals with signals and systemd.
class Daemon {
 public:
  Daemon(std::function<Settings()> load, Settings settings, bool paused)
      : load_(std::move(load)), rules_{std::move(settings)}, paused_(paused) {}

  // The store's thread posts to the loop and reports to the rest, so it ends first.
  ~Daemon() { worker_.reset(); }

  void run() {
    loop_.on_signal(SIGTERM, [this] { stop(); });
    loop_.on_signal(SIGINT, [this] { stop(); });
    loop_.on_signal(SIGHUP, [this] { reload(); });
    const auto accept = [this](std::unique_ptr<net::Wire> wire, net::Peer peer) {
      core_.accept(std::move(wire), std::move(peer));
    };
    listeners_.push_back(loop_.listen(settings().listen, net::no_tls, accept));
    if (settings().tls)
      listeners_.push_back(loop_.listen(settings().tls->listen, [this] { return server_tls_->accept(); }, accept));
    core_.follow_rules();
    worker_->start();
    tick();
    loop_.every(kTickMs, [this] { tick(); });
    log::info(fmt::format("tarry {} is listening on {}, with HTTP on {} and data in {}", kVersion,
                          settings().listen.text(), settings().http.text(), settings().data_dir.string()));
    sd_notify(0, "READY=1");
    loop_.run();
    stop_store();
    if (failure_) std::rethrow_exception(failure_);
    log::info("stopped");
  }

 private:
  const Settings& settings() const { return rules_.settings; }

  static std::optional<net::TlsContext> server_tls_of(const Settings& settings) {
    return settings.tls ? std::optional(net::TlsContext(*settings.tls)) : std::nullopt;
  }

  storage::Surroundings store_surroundings() {
    return {.now = std::chrono::steady_clock::now,
            .free_disk_bytes = [directory = settings().data_dir] { return free_disk_bytes(directory); },
            .post = [this](std::function<void()> work) { loop_.post(std::move(work)); },
            .claimed = [this](std::vector<store::Message> messages) { core_.on_claimed(std::move(messages)); },
            .applied = [this](const storage::Applied& applied) { core_.on_applied(applied); },
            .reported =
                [this](const storage::Report& report) {
                  reported_at_ = net::steady_ms();
                  core_.on_report(report);
                },
            .failed =
                [this](std::exception_ptr error) {
                  failure_ = std::move(error);
                  core_.stop(proto::Close::because(proto::Reply::kInternalError, "tarry's store is unusable"));
                  loop_.stop();
                }};
  }

  // A commit is done whole or not at all, so a store that hangs need not be waited for.
  void stop_store() {
    if (worker_->stop(kStopStore)) return worker_.reset();
    log::warn("stopped without waiting for the store, which does not answer: the last messages sent may be repeated");
    std::_Exit(EXIT_SUCCESS);
  }

  Health health() const {
    Health health = core_.health();
    if (net::steady_ms() - reported_at_ > kStoreSlowMs) {
      health.store_writable = false;
      health.store_error = "the store has not answered for 10 s";
    }
    return health;
  }

  void tick() {
    const Millis now = net::steady_ms();
    core_.tick(now);
    if (now - reported_at_ < kStoreStuckMs) sd_notify(0, "WATCHDOG=1");
    report_status();
    if (stop_by_ && (now >= *stop_by_ || core_.idle())) loop_.stop();
  }

  void report_status() {
    const Health now = health();
    const std::string status = core_.gate().closed.value_or(!now.broker_up       ? "waiting for the broker"
                                                            : now.broker_blocked ? "the broker blocks release"
                                                                                 : "serving");
    if (std::exchange(status_, status) != status) sd_notify(0, ("STATUS=" + printable(status)).c_str());
  }

  void reload() {
    if (stop_by_) return;
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%ld", net::steady_ms() * 1000 + 999);
    try {
      Settings fresh = load_();
      keep_fixed_settings(fresh, settings());
      auto server_tls = server_tls_of(fresh);
      net::TlsContext upstream_tls(fresh.upstream_tls);
      rules_ = intake::Rules{std::move(fresh)};
      server_tls_ = std::move(server_tls);
      upstream_tls_ = std::move(upstream_tls);
      log::set_up(settings().log_level);
      for (const std::string& warning : config::warnings(settings())) log::warn(warning);
      core_.follow_rules();
      log::info(fmt::format("reloaded the configuration: {} routes", settings().routes.size()));
    } catch (const std::exception& error) {
      log::error(std::string("reload refused, the old settings stay: ") + error.what());
    }
    sd_notify(0, "READY=1");
  }

  void stop() {
    if (stop_by_) return;
    log::info("stopping");
    sd_notify(0, "STOPPING=1");
    stop_by_ = net::steady_ms() + kStopMs;
    listeners_.clear();
    core_.stop(proto::Close::because(proto::Reply::kConnectionForced, "tarry is shutting down"));
  }

  std::function<Settings()> load_;
  intake::Rules rules_;
  bool paused_;
  net::Loop loop_;
  std::optional<net::TlsContext> server_tls_ = server_tls_of(settings());
  net::TlsContext upstream_tls_{settings().upstream_tls};
  std::optional<storage::Worker> worker_{std::in_place, open_store(settings()), store_surroundings(),
                                         storage::Worker::Options{.pause_first = paused_}};
  std::unique_ptr<http::Server> http_ = http::serve(
      loop_.context(), settings(), *worker_, [this] { return health(); }, [this]() -> Controls& { return core_; });
  Core core_{{rules_, http_->events(), *worker_, loop_.dialer(settings().upstream, upstream_tls_),
              loop_.dialer(settings().upstream, upstream_tls_, net::Identity::kWithheld), make_room_for_clients()},
             net::steady_ms()};

  std::vector<std::shared_ptr<void>> listeners_;
  std::string status_;
  Millis reported_at_ = net::steady_ms();
  std::optional<Millis> stop_by_;
  std::exception_ptr failure_;
};

}  // namespace

void check_usable(const Settings& settings) {
  if (settings.tls) std::ignore = net::TlsContext(*settings.tls);
  std::ignore = net::TlsContext(settings.upstream_tls);
  for (const auto& file : {settings.upstream_password_file, settings.store_password_file})
    if (!file.empty()) config::read_password(file);
  if (!settings.postgres_url.empty()) store::postgres::check_url(settings.postgres_url);
}

void run_daemon(const std::function<Settings()>& load, bool paused) {
  Settings settings = load();
  log::set_up(settings.log_level);
  for (const std::string& warning : config::warnings(settings)) log::warn(warning);
  Daemon(load, std::move(settings), paused).run();
}

}  // namespace tarry
