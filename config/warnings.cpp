#include "config/address.hpp"
#include "config/load.hpp"
#include "config/router.hpp"
#include "config/text.hpp"

namespace tarry::config {
namespace {

constexpr std::size_t kMostProbes = 256;  // for one route
// For all routes. A reload holds up the daemon, so a freak file loses some warnings rather than take seconds.
constexpr std::int64_t kProbeBytes = 2 << 20;

// Keys that stand for all that `pattern` matches, or none if that takes too many. As a word of a key, "*" is one that
// no pattern names; and no pattern with at most `stars` stars tells a run of stars + 1 such words from a longer one.
std::vector<std::string> probes_for(std::string_view pattern, std::size_t stars) {
  std::vector<std::string> keys{""};
  for (const std::string_view word : split(pattern, '.')) {
    if (word != "#") {
      for (std::string& key : keys) key.append(".").append(word);
      continue;
    }
    const std::size_t count = keys.size() * (stars + 1);
    if (count > kMostProbes) return {};
    for (std::size_t i = 0; i < count; ++i) keys.push_back(keys[i] + ".*");
  }
  for (std::string& key : keys) key.erase(0, 1);
  return keys;
}

// If earlier routes take every publish that `route` matches, one of them.
const Route* hidden_by(const Router& router, const Route& route, std::size_t stars, std::int64_t& budget) {
  if (route.from_queue || budget <= 0) return nullptr;
  const std::string unnamed(256, '?');
  const std::string exchange = route.match.exchange.value_or(route.match.exchange_pattern.value_or(unnamed));
  const Route* earlier = nullptr;
  for (const std::string& key : probes_for(route.match.routing_key.value_or("#"), stars)) {
    budget -= std::ssize(key);
    earlier = router.find(route.match.vhost.value_or(unnamed), exchange, key, !route.spares_delayed_exchanges());
    if (!earlier || earlier >= &route) return nullptr;
  }
  return earlier;
}

bool has_wildcard(std::string_view text) { return text.find_first_of("*#") != std::string_view::npos; }

void warn_of_routes(const Settings& settings, std::vector<std::string>& out) {
  const Router router(settings.routes);
  std::int64_t budget = kProbeBytes;
  std::size_t stars = 0;
  for (const Route& route : router.routes()) {
    stars = std::max<std::size_t>(stars, std::ranges::count(route.match.routing_key.value_or(""), '*'));
  }
  for (const Route& route : router.routes()) {
    const auto warn = [&](const std::string& what) { out.push_back("route \"" + route.name + "\" " + what); };
    if (const Route* earlier = hidden_by(router, route, stars, budget)) {
      warn("can never match: \"" + earlier->name + "\" comes first, and the first match wins");
    }
    if (has_wildcard(route.match.vhost.value_or("")) || has_wildcard(route.match.exchange.value_or(""))) {
      warn(
          "has * or # in its vhost or exchange, where they are no wildcards; leave that part out to match all, or use "
          "exchange_pattern");
    }
    const std::string pattern = route.match.routing_key.value_or("");
    if (std::ranges::any_of(split(pattern, '.'), [](auto word) { return word.size() > 1 && has_wildcard(word); })) {
      warn("has * or # inside a word of its routing_key; a wildcard is a whole word between dots");
    }
    const store::Target to = route.policy ? route.policy->to : store::Target{};
    if (route.from_queue && to == store::Target{"", route.from_queue}) warn("releases into the queue that it reads");
  }
}

}  // namespace

std::vector<std::string> warnings(const Settings& settings) {
  std::vector<std::string> out;
  warn_of_routes(settings, out);
  const ClientTls& tls = settings.upstream_tls;
  const bool has_tls_options = !tls.ca.empty() || !tls.cert.empty() || !tls.server_name.empty();
  if (has_tls_options && !std::ranges::all_of(settings.upstream, &Broker::tls)) {
    out.emplace_back("upstream_tls does not encrypt an amqp:// upstream; write amqps://");
  }
  if (settings.upstream_password_file.empty() && std::ranges::count(settings.upstream, "", &Broker::password) != 0) {
    out.emplace_back("upstream names a user but no password; add it to the URL, or set upstream_password_file");
  }
  if (settings.postgres_url.empty() && !settings.store_password_file.empty()) {
    out.emplace_back("store_password_file is not used, since the store is sqlite");
  }
  if (settings.max_message_size > std::min(settings.max_client_buffer, settings.max_total_buffer)) {
    out.emplace_back("a message of max_message_size does not fit in max_client_buffer and max_total_buffer");
  }
  if (!is_loopback(settings.http)) {
    out.emplace_back("http is open to other machines and not encrypted: the API's token crosses the network as it is");
  }
  return out;
}

}  // namespace tarry::config
