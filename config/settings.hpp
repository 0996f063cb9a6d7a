// Checked, typed settings. docs/configuration.md says what each one means to users.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "store/policy.hpp"

namespace tarry::config {

struct Endpoint {
  std::string host;  // a name or an address, with no brackets
  std::uint16_t port = 0;

  std::string text() const;
  bool operator==(const Endpoint&) const = default;
};

struct Broker {
  Endpoint address;
  bool tls = false;
  std::string user = "guest", password = "guest";
  std::optional<std::string> vhost;  // for `tarry check` alone, since each client names its own

  bool operator==(const Broker&) const = default;
};

struct ServerTls {
  Endpoint listen;
  std::filesystem::path cert, key;
  std::filesystem::path ca;  // empty: clients need no certificate
};

struct ClientTls {
  std::filesystem::path ca, cert, key;  // empty: the system's roots, and no certificate of our own
  std::string server_name;              // empty: the broker's host
  bool lend_to_all = false;             // else only to clients whose own certificate was verified

  // Whether a client's connection to the broker goes without the certificate that tarry's own show.
  bool withholds_cert(bool client_verified) const { return !cert.empty() && !lend_to_all && !client_verified; }
};

// A part left out matches all.
struct Match {
  std::optional<std::string> vhost, exchange;
  std::optional<std::string> routing_key;       // a topic pattern
  std::optional<std::string> exchange_pattern;  // in place of `exchange`, with a shell's wildcards
};

inline constexpr std::string_view kInletSuffix = ".tarry";
// The name of the exchange, and of the queue, that take what reaches this exchange inside the broker.
inline std::string inlet_of(std::string_view exchange) { return std::string(exchange).append(kInletSuffix); }
// The queue that keeps what has expired in that inlet.
inline std::string expired_queue_of(std::string_view inlet) { return std::string(inlet) + ".expired"; }

struct Route {
  // Unique. One that the file does not name is named after its match or queue, so that reordering changes nothing.
  std::string name;
  Match match;
  std::optional<std::string> from_queue;  // then match.vhost is its vhost, and it matches no publish
  bool inlet = false;                     // then match has a vhost and an exchange, and no more
  bool hold = true;
  std::optional<Millis> delay_ms;
  bool delay_from_expiration = false;
  std::vector<Millis> backoff_ms;
  std::optional<Millis> max_delay_ms;
  std::optional<double> release_per_s;
  std::shared_ptr<const store::Policy> policy;  // null: the defaults

  // Only a route that names a delayed exchange can stop it from holding.
  bool spares_delayed_exchanges() const { return !hold && !match.exchange && !match.exchange_pattern; }
  // The queue that tarry reads for it, in match.vhost.
  std::optional<std::string> queue() const { return inlet ? inlet_of(*match.exchange) : from_queue; }
};

struct Settings {
  Endpoint listen{"127.0.0.1", 5673};
  std::vector<Broker> upstream{{{"127.0.0.1", 5672}}};
  std::filesystem::path upstream_password_file;  // beats the URLs' passwords
  std::uint16_t upstream_heartbeat_s = 3;        // of tarry's own connections; never 0
  Endpoint http{"127.0.0.1", 9673};
  std::filesystem::path data_dir;
  std::string postgres_url;  // the `store` setting; empty: SQLite
  std::filesystem::path store_password_file;
  Millis max_delay_ms = 3650LL * 86'400'000;
  std::int64_t max_message_size = 16 << 20;
  Millis retry_for_ms = 300'000;
  std::int64_t max_parked = 1 << 30;
  std::int64_t min_free_disk = 256 << 20;
  std::int64_t max_connections = 10'000;
  std::int64_t max_client_buffer = 128 << 20;  // half-sent messages and open transactions, for one client
  std::int64_t max_total_buffer = 512 << 20;   // and for all
  Millis handshake_timeout_ms = 10'000;
  std::vector<std::string> loopback_users{"guest"};
  bool rewrite_declares = true;
  std::string log_level = "info";
  std::optional<ServerTls> tls;
  ClientTls upstream_tls;
  std::vector<Route> routes;
  Route no_route;  // for a publish that matches none
};

}  // namespace tarry::config
