#include "config/load.hpp"

#include <unistd.h>

#include "config/address.hpp"
#include "config/file.hpp"
#include "config/routes.hpp"
#include "config/text.hpp"
#include "config/units.hpp"
#include "config/yaml.hpp"

namespace tarry::config {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLargestFileKib = 1024;

// An empty variable counts as unset, as in a Compose file that passes on one that is missing.
const std::string* variable(const Sources& sources, const std::string& name) {
  const auto found = sources.environment.find(name);
  return found == sources.environment.end() || found->second.empty() ? nullptr : &found->second;
}

std::optional<fs::path> choose_file(const Sources& sources) {
  if (sources.file) return sources.file;
  if (const std::string* named = variable(sources, "TARRY_CONFIG")) return *named;
  fs::path usual = sources.root / "etc/tarry/tarry.yaml";
  if (access(usual.c_str(), R_OK) == 0) return usual;
  if (errno == EACCES)
    throw Error(usual.string() + ": permission denied; use sudo, or name another file with --config");
  return std::nullopt;
}

// Answers for each setting with the value of the strongest source that has one. "tls.cert" is `cert` inside `tls`.
class Values {
 public:
  explicit Values(const Sources& sources) : sources_(sources) {
    if (const auto path = choose_file(sources)) {
      file_ = parse_yaml(read_text(*path, kLargestFileKib), path->string());
      directory_ = fs::absolute(*path).parent_path();
    }
  }

  const Node& file() const { return file_; }

  const Node* find(const std::string& setting) {
    std::string flag = "--" + setting, name = "TARRY_" + setting;
    std::ranges::replace(flag, '_', '-');
    for (char& c : name) c = c == '.' ? '_' : static_cast<char>(std::toupper(c));
    const auto outside = [&](const std::string& where, const std::string& text) {
      return &(outside_[setting] = {.kind = Node::Kind::kText, .where = where, .scalar = text});
    };
    if (sources_.flags.contains(setting)) return outside(flag, sources_.flags.at(setting));
    if (const std::string* text = variable(sources_, name)) return outside(name, *text);
    const Node* node = &file_;
    for (const std::string_view key : split(setting, '.')) node = node ? node->find(key) : nullptr;
    return node;
  }

  template <typename Value, typename Parse>
  void read(const std::string& setting, Value& value, Parse parse) {
    if (const Node* node = find(setting)) value = node->parsed(parse);
  }

  template <typename Parse>
  void read_positive(const std::string& setting, std::int64_t& value, Parse parse) {
    read(setting, value, parse);
    if (value == 0) find(setting)->fail("it must be above 0");
  }

  // Empty if it is not set. A relative one starts at the file that names it, or else at the working directory.
  fs::path path(const std::string& setting) {
    const Node* node = find(setting);
    if (!node) return {};
    const std::string& text = node->text();
    if (text.empty()) node->fail("a path cannot be empty");
    if (text.starts_with("~/")) {
      const std::string* home = variable(sources_, "HOME");
      if (!home) node->fail("~ needs HOME, which is not set");
      return fs::absolute(*home + text.substr(1));
    }
    return outside_.contains(setting) ? fs::absolute(text) : directory_ / text;
  }

  fs::path existing_file(const std::string& setting) {
    fs::path file = path(setting);
    std::error_code ignored;
    // The message leaves the name out: it may be the password itself, put here by mistake.
    if (!file.empty() && fs::status(file, ignored).type() == fs::file_type::not_found) {
      find(setting)->fail("no such file; a relative path in the configuration starts at that file's directory");
    }
    return file;
  }

 private:
  const Sources& sources_;
  Node file_;
  fs::path directory_;
  std::map<std::string, Node> outside_;
};

void check_keys(const Node& file) {
  const auto check = [](const Node* map, const std::vector<std::string_view>& keys) {
    if (map && map->kind != Node::Kind::kNothing) map->expect_keys(keys);
  };
  // clang-format off
  check(&file, {"listen", "upstream", "upstream_password_file", "http", "data_dir", "store", "store_password_file",
                "max_delay", "max_message_size", "retry_for", "max_parked", "min_free_disk", "max_connections",
                "max_client_buffer", "max_total_buffer", "handshake_timeout", "loopback_users", "rewrite_declares",
                "log_level", "upstream_heartbeat", "tls", "upstream_tls", "unroutable", "nacked", "routes"});
  // clang-format on
  check(file.find("tls"), {"listen", "cert", "key", "ca"});
  check(file.find("upstream_tls"), {"ca", "cert", "key", "lend", "server_name"});
}

fs::path default_data_dir(const Sources& sources) {
  if (const std::string* state = variable(sources, "STATE_DIRECTORY")) return split(*state, ':').front();
  const std::string* xdg = variable(sources, "XDG_STATE_HOME");
  if (xdg && xdg->starts_with('/')) return fs::path(*xdg) / "tarry";
  // The packaged service's, which only root and the service's user can enter: `sudo tarry status` finds it here.
  fs::path packaged = sources.root / "var/lib/tarry";
  if (access(packaged.c_str(), W_OK | X_OK) == 0) return packaged;
  if (const std::string* home = variable(sources, "HOME")) return fs::absolute(*home) / ".local/state/tarry";
  throw Error("data_dir has no default, since HOME is not set; give --data-dir, TARRY_DATA_DIR or data_dir");
}

std::string parse_store(std::string_view text) {
  if (lower(text) == "sqlite") return "";
  if (text.starts_with("postgresql://") || text.starts_with("postgres://")) return std::string(text);
  throw Error("expected sqlite or a postgresql:// URL");
}

// It cannot be turned off: a connection that has gone silent would hold up release for ever.
std::uint16_t parse_heartbeat(std::string_view text) {
  const Millis ms = parse_duration(text);
  if (ms == 0 || ms % 1000 != 0 || ms > 3'600'000) throw Error("expected whole seconds, from 1s to 1h");
  return static_cast<std::uint16_t>(ms / 1000);
}

void read_upstream(Values& values, Settings& settings) {
  if (const Node* upstream = values.find("upstream")) {
    // A password may hold a comma, so text is a list only if it has several URLs.
    const bool one =
        upstream->kind != Node::Kind::kList && upstream->text().find("://") == upstream->text().rfind("://");
    settings.upstream.clear();
    for (const Node& url : one ? std::vector{*upstream} : upstream->list()) {
      settings.upstream.push_back(url.parsed(parse_broker));
    }
    if (settings.upstream.empty()) upstream->fail("it needs at least one URL");
  }
  settings.upstream_password_file = values.existing_file("upstream_password_file");
  values.read("upstream_heartbeat", settings.upstream_heartbeat_s, parse_heartbeat);
}

ClientTls read_upstream_tls(Values& values) {
  ClientTls tls{values.existing_file("upstream_tls.ca"), values.existing_file("upstream_tls.cert"),
                values.existing_file("upstream_tls.key")};
  if (const Node* name = values.find("upstream_tls.server_name")) tls.server_name = name->name();
  if (tls.cert.empty() != tls.key.empty()) {
    values.find(tls.cert.empty() ? "upstream_tls.key" : "upstream_tls.cert")
        ->fail("upstream_tls needs both cert and key");
  }
  if (const Node* lend = values.find("upstream_tls.lend")) {
    tls.lend_to_all = lend->choice({"verified", "all"}) == 1;
  } else if (!tls.cert.empty() && !values.find("tls.ca")) {
    values.find("upstream_tls.cert")
        ->fail(
            "say which clients may reach the broker with tarry's certificate: set tls.ca to lend it only to those "
            "that show one of their own, or set upstream_tls.lend: all to lend it to every client");
  }
  return tls;
}

std::optional<ServerTls> read_server_tls(Values& values) {
  const std::vector<const Node*> parts{values.find("tls.listen"), values.find("tls.cert"), values.find("tls.key"),
                                       values.find("tls.ca")};
  const auto given = std::ranges::find_if(parts, std::identity());
  if (given == parts.end()) return std::nullopt;
  if (!parts[0] || !parts[1] || !parts[2]) (*given)->fail("tls needs all of listen, cert and key");
  return ServerTls{parts[0]->parsed(parse_endpoint), values.existing_file("tls.cert"), values.existing_file("tls.key"),
                   values.existing_file("tls.ca")};
}

void read_limits(Values& values, Settings& settings) {
  values.read_positive("max_delay", settings.max_delay_ms, parse_duration);
  values.read_positive("max_message_size", settings.max_message_size, parse_size);
  values.read("retry_for", settings.retry_for_ms, parse_duration);
  values.read_positive("max_parked", settings.max_parked, parse_size);
  values.read("min_free_disk", settings.min_free_disk, parse_size);
  values.read_positive("max_connections", settings.max_connections, parse_count);
  values.read_positive("max_client_buffer", settings.max_client_buffer, parse_size);
  values.read_positive("max_total_buffer", settings.max_total_buffer, parse_size);
  values.read_positive("handshake_timeout", settings.handshake_timeout_ms, parse_duration);
  if (settings.max_message_size > 512 << 20) values.find("max_message_size")->fail("RabbitMQ takes 512MiB at most");
}

void read_routes_and_their_defaults(Values& values, Settings& settings) {
  store::Policy defaults;
  defaults.unroutable = read_remedy(values.find("unroutable"), defaults.unroutable);
  defaults.nacked = read_remedy(values.find("nacked"), defaults.nacked);
  if (defaults != store::Policy{}) settings.no_route.policy = std::make_shared<const store::Policy>(defaults);
  if (const Node* routes = values.file().find("routes"))
    settings.routes = read_routes(*routes, settings.max_delay_ms, defaults);
}

// Whether a listener on `bound` gets what is sent to `other`.
bool receives(const Endpoint& bound, const Endpoint& other) {
  const auto address = [](const Endpoint& e) { return e.host == "localhost" ? "127.0.0.1" : e.host; };
  return bound.port != 0 && bound.port == other.port &&
         (address(bound) == address(other) || (bound.host == "0.0.0.0" && is_loopback(other) && other.host != "::1"));
}

void check_addresses(Values& values, const Settings& settings) {
  std::vector<std::pair<std::string, Endpoint>> listeners{{"listen", settings.listen}, {"http", settings.http}};
  if (settings.tls) listeners.emplace_back("tls.listen", settings.tls->listen);
  // The defaults do not clash, so one of the two was set.
  const auto clash = [&](const std::string& one, const std::string& other, const std::string& why) {
    (values.find(other) ? values.find(other) : values.find(one))->fail(one + " and " + other + why);
  };
  for (const auto& [name, bound] : listeners) {
    for (const auto& [other_name, other] : listeners) {
      if (name != other_name && receives(bound, other)) clash(name, other_name, " need different ports");
    }
    for (const Broker& broker : settings.upstream) {
      if (receives(bound, broker.address)) clash(name, "upstream", " are one address: tarry would connect to itself");
    }
  }
}

}  // namespace

Settings load(const Sources& sources) {
  Values values(sources);
  check_keys(values.file());
  Settings settings;
  values.read("listen", settings.listen, parse_endpoint);
  values.read("http", settings.http, parse_endpoint);
  settings.tls = read_server_tls(values);
  read_upstream(values, settings);
  settings.upstream_tls = read_upstream_tls(values);
  check_addresses(values, settings);

  values.read("store", settings.postgres_url, parse_store);
  settings.store_password_file = values.existing_file("store_password_file");
  read_limits(values, settings);
  if (const Node* users = values.find("loopback_users")) {
    settings.loopback_users.clear();
    for (const Node& user : users->list()) settings.loopback_users.push_back(user.name());
  }
  values.read("rewrite_declares", settings.rewrite_declares, parse_bool);
  if (const Node* level = values.find("log_level")) {
    const std::vector<std::string_view> levels{"debug", "info", "warn", "warning", "error"};
    settings.log_level = levels[level->choice(levels)];
  }
  read_routes_and_their_defaults(values, settings);
  settings.data_dir = values.path("data_dir");
  if (settings.data_dir.empty()) settings.data_dir = default_data_dir(sources);
  return settings;
}

}  // namespace tarry::config
