// The parts that messages flow through, wired together: proxy and queue readers, the store's worker, release, and the
// rights checks beside them. It has no sockets, threads or clocks, so the simulation runs it as the daemon does.
#pragma once

#include <list>

#include "daemon/controls.hpp"
#include "daemon/intake/queue_reader.hpp"
#include "daemon/proxy/proxy.hpp"
#include "daemon/release/releaser.hpp"
#include "daemon/rights/service.hpp"
#include "daemon/storage/worker.hpp"

namespace tarry {

class Core : public Controls {
 public:
  struct Surroundings {
    const intake::Rules& rules;
    Events& events;
    storage::Worker& worker;
    net::Dial dial, dial_without_certificate;
    std::size_t most_connections;
  };

  Core(const Surroundings& surroundings, Millis now);

  // What the worker tells.
  void on_claimed(std::vector<store::Message> messages) { releaser_.send(std::move(messages)); }
  void on_applied(const storage::Applied& applied);
  void on_report(const storage::Report& report);

  void accept(std::unique_ptr<net::Wire> wire, net::Peer peer) { proxy_.accept(std::move(wire), std::move(peer)); }
  void tick(Millis now);
  // Call it at the start, and whenever the rules have changed.
  void follow_rules();
  // Takes nothing new, and tells the clients why. idle() says when all that was under way has ended.
  void stop(const proto::Close& why);
  bool idle() const { return proxy_.connections() == 0 && releaser_.idle() && readers_.empty(); }

  Health health() const;
  bool remember_delayed(const store::DelayedExchange& exchange) override;
  void stand_still(const std::string& vhost, proxy::Standstill standstill, Millis for_ms) override;
  std::optional<std::string> still_moving(const std::string& vhost) const override;
  const storage::Gate& gate() const { return shared_.gate; }
  std::int64_t buffered_bytes() const { return shared_.buffered_bytes; }

 private:
  const config::Settings& settings() const { return shared_.rules.settings; }
  void note_inlets();
  void follow_standstills();

  storage::Worker& worker_;
  store::Clock store_clock_ = [this] { return worker_.now_us(); };
  std::function<void(std::vector<store::Change>, std::function<void(bool)>)> apply_ = [this](auto changes, auto done) {
    worker_.apply(std::move(changes), std::move(done));
  };
  storage::DelayedExchanges delayed_{worker_, store_clock_};
  proxy::Shared shared_;
  upstream::Account account_;
  release::Releaser releaser_;
  rights::Service rights_;
  proxy::Proxy proxy_;
  intake::QueueReader::Surroundings reader_surroundings_;
  std::list<intake::QueueReader> readers_;
  Health store_health_;
  Millis now_ = 0;
};

}  // namespace tarry
