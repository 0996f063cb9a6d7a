#include "daemon/migrate/sidecar.hpp"

#include "daemon/cli/answers.hpp"
#include "daemon/cli/terminal.hpp"
#include "daemon/net/loop.hpp"

namespace tarry::migrate {
namespace {

constexpr const char* kLapse = "10s";
constexpr Millis kRenewMs = 1000, kPatienceMs = 30'000;

json::value ask(const config::Settings& settings, const cli::Call& call) {
  return cli::ask({.settings = settings}, call);
}

}  // namespace

Sidecar ask_sidecar(const config::Settings& settings) {
  const json::value answer = ask(settings, {"GET", "exchanges"});
  Sidecar sidecar{field(answer, "rewrite_declares") == true, field(answer, "peers") == true};
  for (const json::value& delayed : items(field(answer, "delayed")))
    sidecar.delayed.emplace(text(delayed, "vhost"), text(delayed, "exchange"));
  for (const json::value& inlet : items(field(answer, "inlets")))
    sidecar.inlets[{text(inlet, "vhost"), text(inlet, "exchange")}] = field(inlet, "ready") == true;
  return sidecar;
}

void remember_delayed(const config::Settings& settings, const Name& exchange, const std::string& type) {
  ask(settings,
      {"POST", "exchanges/remember", {{"vhost", exchange.first}, {"exchange", exchange.second}, {"type", type}}});
}

Standstill::~Standstill() {
  try {
    if (called_at_) call("0s");
  } catch (const std::exception& error) {
    cli::complain(std::string("tarry's clients will go on within seconds, but not at once: ") + error.what());
  }
}

void Standstill::stop_consumers(const std::string& queue) {
  queue_ = queue;
  only_consumers_ = true;
  wait_until_still();
}

void Standstill::stop_all() {
  only_consumers_ = false;
  wait_until_still();
}

void Standstill::renew() {
  if (called_at_ && net::steady_ms() - *called_at_ >= kRenewMs) call(kLapse);
}

void Standstill::wait_until_still() {
  const Millis deadline = net::steady_ms() + kPatienceMs;
  while (!call(kLapse))
    if (net::steady_ms() > deadline)
      throw std::runtime_error("the broker has not answered what tarry sent it in vhost '" + vhost_ +
                               "' for 30 s: is it blocking publishers, or is a queue stuck?");
}

bool Standstill::call(const std::string& duration) {
  cli::Call call{"POST", "standstill", {{"vhost", vhost_}, {"for", duration}}};
  if (queue_) call.query.emplace_back("queue", *queue_);
  if (only_consumers_) call.query.emplace_back("only_consumers", "true");
  called_at_ = net::steady_ms();
  return field(ask(settings_, call), "still") == true;
}

}  // namespace tarry::migrate
