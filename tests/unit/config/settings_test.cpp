#include <sstream>

#include "config/file.hpp"
#include "config/secret.hpp"
#include "config/units.hpp"
#include "tests/unit/config/sandbox.hpp"

namespace tarry::config {

TEST_SUITE_BEGIN("config");

TEST_CASE("quantities read as people write them") {
  for (const char* text : {"90m", "90 m", "1h30m", "1h 30m", "1.5h", " 90 Minutes ", "1H30min", "5400000ms"}) {
    CHECK_MESSAGE(parse_duration(text) == 5'400'000, std::string(text));
  }
  CHECK(parse_duration("0") == 0);
  CHECK(parse_duration("1.1s") == 1100);
  CHECK(parse_duration("0.0001s") == 1);
  CHECK(parse_duration("010s") == 10'000);
  CHECK(parse_size("4096") == 4096);
  CHECK(parse_size("16 mib") == 16 << 20);
  CHECK(parse_size("1.5GB") == 1'500'000'000);
  CHECK(parse_rate("1000/s") == 1000);
  CHECK(parse_rate("30 / min") == 0.5);
  CHECK(parse_rate("5/10s") == 0.5);
  CHECK(parse_bool("Yes"));
  CHECK(!parse_bool("off"));
}

TEST_CASE("quantities that are ambiguous or out of range are refused") {
  for (const std::string text : {"", "30", "1h30", "s", ".s", "-1s", "1,5s", "1.2.3s", "3M", "1y", "1e3s", "1h-5m",
                                 "36501d", "999999999999999999w", "99999999999999999999ms"}) {
    CHECK_THROWS_AS_MESSAGE(parse_duration(text), Error, text);
  }
  for (const std::string text : {"", "MiB", "1.000", "1 000", "1MiB2", "-1", "1PB", "999999999999TiB"}) {
    CHECK_THROWS_AS_MESSAGE(parse_size(text), Error, text);
  }
  for (const std::string text : {"", "1000", "0/s", "1/0s", "1/", "/s", "1k/s", "1/s/s", "1,000/s"}) {
    CHECK_THROWS_AS_MESSAGE(parse_rate(text), Error, text);
  }
  for (const std::string text : {"", "1.5", "-1", "10k", "99999999999999999999"}) {
    CHECK_THROWS_AS_MESSAGE(parse_count(text), Error, text);
  }
}

TEST_CASE_FIXTURE(Sandbox, "every setting is read") {
  for (const char* name : {"a.pem", "b.key", "clients.pem", "ca.pem", "c.pem", "d.key", "up", "pg"}) write(name, "x");
  const Settings got = load_text(R"(
listen: "[::1]:1"
upstream: ["amqps://t%40x:p%2Fw@mq.example/v%2Fhost", "amqp://[::1]:7/"]
upstream_password_file: up
http: 2
data_dir: state
store: postgresql:///tarry?host=/run/postgresql
store_password_file: pg
max_delay: 3s
max_message_size: 4
retry_for: 5s
max_parked: 6
min_free_disk: 0
max_connections: 8
max_client_buffer: 9
max_total_buffer: 10
handshake_timeout: 11s
loopback_users: []
rewrite_declares: false
log_level: DEBUG
tls: {listen: 0.0.0.0:12, cert: a.pem, key: b.key, ca: clients.pem}
upstream_heartbeat: 1m
upstream_tls: {ca: ca.pem, cert: c.pem, key: d.key, server_name: mq, lend: all}
)");
  CHECK(got.listen == Endpoint{"::1", 1});
  CHECK(got.upstream == std::vector<Broker>{{{"mq.example", 5671}, true, "t@x", "p/w", "v/host"}, {{"::1", 7}}});
  CHECK(got.http == Endpoint{"127.0.0.1", 2});
  CHECK(got.postgres_url == "postgresql:///tarry?host=/run/postgresql");
  CHECK(std::vector{got.max_delay_ms, got.max_message_size, got.retry_for_ms, got.max_parked, got.min_free_disk,
                    got.max_connections, got.max_client_buffer, got.max_total_buffer,
                    got.handshake_timeout_ms} == std::vector<std::int64_t>{3000, 4, 5000, 6, 0, 8, 9, 10, 11'000});
  CHECK(got.loopback_users.empty());
  CHECK(!got.rewrite_declares);
  CHECK(got.log_level == "debug");
  CHECK(got.tls->ca == root / "clients.pem");
  CHECK(got.upstream_tls.lend_to_all);
  CHECK(got.upstream_heartbeat_s == 60);
  CHECK(got.tls->listen == Endpoint{"0.0.0.0", 12});
  CHECK(got.upstream_tls.server_name == "mq");
  CHECK(std::vector{got.data_dir, got.upstream_password_file, got.store_password_file, got.tls->cert, got.tls->key,
                    got.upstream_tls.ca, got.upstream_tls.cert, got.upstream_tls.key} ==
        std::vector{root / "state", root / "up", root / "pg", root / "a.pem", root / "b.key", root / "ca.pem",
                    root / "c.pem", root / "d.key"});
}

TEST_CASE_FIXTURE(Sandbox, "the example file shows the true defaults, and loads with every line switched on") {
  for (const char* name : {"upstream.password", "store.password", "server.pem", "server.key", "clients.pem", "ca.pem",
                           "own.pem", "own.key"}) {
    write(name, "x");
  }
  std::istringstream example(read_text(TARRY_SOURCE_DIR "/config/tarry.yaml", 64));
  CHECK(load_text(example.str()).routes.empty());
  std::string enabled;
  for (std::string line; std::getline(example, line);) {
    if (line.size() > 2 && (line[1] != ' ' || line[2] == ' ')) enabled += line.substr(1) + "\n";
  }
  const auto defaults_of = [](const Settings& s) {
    return std::tie(s.listen, s.upstream, s.http, s.postgres_url, s.max_delay_ms, s.max_message_size, s.retry_for_ms,
                    s.max_parked, s.min_free_disk, s.loopback_users, s.rewrite_declares, s.log_level, s.max_connections,
                    s.max_client_buffer, s.max_total_buffer, s.handshake_timeout_ms, s.upstream_heartbeat_s);
  };
  const Settings got = load_text(enabled);
  CHECK(defaults_of(got) == defaults_of(Settings{}));
  CHECK(got.routes.size() == 7);
}

TEST_CASE_FIXTURE(Sandbox, "flags beat variables, which beat the file") {
  write("etc/tarry/tarry.yaml", "listen: 1\nhttp: 2\nretry_for: 3s\nmax_delay: 4s\ndata_dir: a");
  sources.environment = {{"TARRY_LISTEN", "11"},
                         {"TARRY_HTTP", "12"},
                         {"TARRY_RETRY_FOR", "13s"},
                         {"TARRY_MAX_DELAY", ""},
                         {"TARRY_PORT", "tcp://k8s"},
                         {"TARRY_DATA_DIR", "b"},
                         {"TARRY_LOOPBACK_USERS", "a, b"},
                         {"TARRY_UPSTREAM_TLS_SERVER_NAME", "mq"},
                         {"TARRY_UPSTREAM", "amqp://one,amqp://two"}};
  sources.flags = {{"listen", "21"}};
  const Settings got = load(sources);
  CHECK(got.listen.port == 21);
  CHECK(got.http.port == 12);
  CHECK(got.retry_for_ms == 13'000);
  CHECK(got.max_delay_ms == 4000);
  CHECK(got.data_dir == std::filesystem::current_path() / "b");
  CHECK(got.loopback_users == std::vector<std::string>{"a", "b"});
  CHECK(got.upstream_tls.server_name == "mq");
  CHECK(got.upstream.at(1).address == Endpoint{"two", 5672});

  sources.environment["TARRY_CONFIG"] = write("other.yaml", "max_delay: 5s");
  CHECK(load(sources).max_delay_ms == 5000);
  CHECK(load_text("max_delay: 6s").max_delay_ms == 6000);

  sources.environment["TARRY_RETRY_FOR"] = "13";
  CHECK(error_of("").starts_with("TARRY_RETRY_FOR: a duration needs a unit"));
  sources.flags["http"] = "nowhere";
  CHECK(error_of("").starts_with("--http: expected HOST:PORT"));
}

TEST_CASE_FIXTURE(Sandbox, "data_dir defaults to the service's state directory, else the user's") {
  CHECK(load(sources).data_dir == "/home/ann/.local/state/tarry");
  CHECK(load_text("data_dir: ~/held").data_dir == "/home/ann/held");
  sources.environment.clear();
  CHECK(error_of("").starts_with("data_dir has no default"));
  sources.environment["HOME"] = "/root";
  write("var/lib/tarry/api-token", "");
  CHECK(load(sources).data_dir == root / "var/lib/tarry");
  sources.environment["XDG_STATE_HOME"] = "/xdg";
  CHECK(load(sources).data_dir == "/xdg/tarry");
  sources.environment["STATE_DIRECTORY"] = "/state/one:/state/two";
  CHECK(load(sources).data_dir == "/state/one");
}

TEST_CASE_FIXTURE(Sandbox, "a wrong setting is named with its place and cause") {
  write("a.pem", "x");
  check_errors({
      {"\nmax_dealy: 1d", "2:1: unknown key max_dealy; did you mean max_delay?"},
      {"Data-Dir: x", "1:1: unknown key Data-Dir; did you mean data_dir?"},
      {"tls:\n  certificate: x", "2:3: unknown key certificate; here the keys are listen, cert, key"},
      {"tls: true", "1:6: tls: expected `key: value`"},
      {"retry_for: 300", "1:12: retry_for: a duration needs a unit"},
      {"retry_for:\n\n\nhttp: 1", "1:1: retry_for: no value"},
      {"max_delay: 0s", "1:12: max_delay: it must be above 0"},
      {"max_message_size: 1GiB", "1:19: max_message_size: RabbitMQ takes 512MiB at most"},
      {"listen: localhost", "1:9: listen: expected HOST:PORT"},
      {"listen: [a, b]", "1:9: listen: expected one value, not a list"},
      {"listen: localhost:65536", "1:9: listen: a port is a number up to 65535"},
      {"listen: localhost:70000", "1:9: listen: a port is a number up to 65535"},
      {"http: http://localhost:1", "1:7: http: expected HOST:PORT"},
      {"http: 0.0.0.0:5673", "1:7: http: http and listen need different ports"},
      {"listen: localhost:5672", "1:9: listen: listen and upstream are one address"},
      {"upstream: []", "1:11: upstream: it needs at least one URL"},
      {"upstream:\n  - amqp://a\n  - b:5672", "3:5: upstream: expected amqp://"},
      {"store: mysql://x", "1:8: store: expected sqlite or"},
      {"log_level: loud", "1:12: log_level: expected one of debug, info"},
      {"tls: {cert: a.pem, key: a.pem}", "1:13: cert: tls needs all of listen, cert and key"},
      {"tls: {listen: 1, cert: a.pem, key: lost}", "1:36: key: no such file"},
      {"upstream_tls: {cert: a.pem}", "1:22: cert: upstream_tls needs both cert and key"},
      {"upstream_tls: {cert: a.pem, key: a.pem}", "1:22: cert: say which clients may reach the broker"},
      {"upstream_tls: {lend: yes}", "1:22: lend: expected one of verified, all"},
      {"tls: {ca: a.pem}", "1:11: ca: tls needs all of listen, cert and key"},
      {"upstream_heartbeat: 0", "1:21: upstream_heartbeat: expected whole seconds"},
      {"upstream_heartbeat: 1500ms", "1:21: upstream_heartbeat: expected whole seconds"},
      {"upstream_heartbeat: 65537s", "1:21: upstream_heartbeat: expected whole seconds"},
  });
  sources.file = root / "lost.yaml";
  CHECK(error_from([&] { load(sources); }).ends_with("lost.yaml: cannot be read: No such file or directory"));
  sources.file = root;
  CHECK(error_from([&] { load(sources); }).ends_with("cannot be read: Is a directory"));
}

TEST_CASE_FIXTURE(Sandbox, "no error repeats a password") {
  for (const std::string text :
       {"upstream: amqp://u:hunter2@x@h", "upstream: amqp://u:12/hunter2@h", "upstream: amqp://u:1#hunter2@h",
        "upstream: amqp://u:hunter2", "upstream: amqp://u:hunter2@h:99999", "upstream: http://u:hunter2@h",
        "upstream:amqp://u:hunter2@h", "{upstream:amqp://u:hunter2@h}", "{upstream: amqp://u:a,hunter2@h}",
        "upstream: amqp://h?password=hunter2", "upstream: *hunter2", "upstream: !hunter2", "password: hunter2",
        "upstream_password_file: hunter2", "store: postgre://u:hunter2@h", "store: password=hunter2",
        "listen: amqp://u:hunter2@h:1", "amqp://u:hunter2@h: 1", "log_level: amqp://u:hunter2@h"}) {
    const std::string message = error_of(text);
    CHECK_MESSAGE(message.starts_with("1:"), text, " gave ", message);
    CHECK_MESSAGE(message.find("hunter2") == std::string::npos, message);
  }
}

TEST_CASE_FIXTURE(Sandbox, "a password file is read as editors save it") {
  for (const char* text : {" p w ", " p w \n", " p w \r\n", "\xEF\xBB\xBF p w \r\n\r\n"}) {
    CHECK(read_password(write("password", text)) == " p w ");
  }
  for (const std::string& text : {std::string("\n"), std::string("user\npassword"), std::string(70'000, 'x')}) {
    CHECK_THROWS_AS(read_password(write("password", text)), Error);
  }
  CHECK_THROWS_AS(read_password(root / "lost"), Error);
}

TEST_CASE_FIXTURE(Sandbox, "settings that are probably mistakes get a warning") {
  write("x", "x");
  CHECK(warnings(load_text("")).empty());
  CHECK(warnings(load_text("upstream: amqps://ann@h\nupstream_password_file: x\nupstream_tls: {ca: x}")).empty());
  for (const std::string text : {"upstream_tls: {ca: x}", "upstream: amqp://ann@h", "store_password_file: x",
                                 "max_message_size: 256MiB", "http: 0.0.0.0:9673"}) {
    const auto found = warnings(load_text(text));
    REQUIRE_MESSAGE(found.size() == 1, text);
    CHECK(found[0].find(text.substr(0, text.find(':'))) != std::string::npos);
  }
}

TEST_CASE_FIXTURE(Sandbox, "a file as people save it reads as the clean one") {
  for (const std::string text :
       {"\xEF\xBB\xBFhttp: 1\nretry_for: 90m\n", "http: 1\r\nretry_for: 90m\r\n", "# c\rhttp: 1\rretry_for: 90m",
        "http: '1'  \nretry_for:\t90m\t# c", "---\nhttp: 1\n\t\n\t# c\nretry_for: 90m\n...\n",
        "http: 1\nretry_for: 90m\nroutes:\ntls:\n---\n", "{\"http\": 1, \"retry_for\": \"90m\"}",
        "  http: 1\n  retry_for: !!str 90m"}) {
    INFO(text);
    const Settings got = load_text(text);
    CHECK(got.http.port == 1);
    CHECK(got.retry_for_ms == 5'400'000);
  }
}

TEST_CASE_FIXTURE(Sandbox, "what YAML would misread is refused with its cause") {
  check_errors({
      {"tls:\n\tlisten: 1", "2:1: a tab cannot indent YAML"},
      {"routes:\n  -\tdelay: 1s", "2:4: a tab cannot indent YAML"},
      {"http: 1\nlisten: 2\nhttp: 3", "3:1: the key http is repeated; it was first at "},
      {"\xEF\xBB\xBFretry_for: 3\r\n", "1:12: retry_for: a duration needs a unit"},
      {"http: 1\n---\nlisten: 2", "3:1: a second YAML document"},
      {"data_dir: \u201Cx\u201D", "1:11: curly quotes"},
      {"data_dir: x\u00A0", "1:11: this holds a no-break"},
      {"data_dir: caf\xE9", "1:11: this is not UTF-8"},
      {"data_dir: \"x\n", "1:11: this quote is not closed"},
      {"http:\u00A01\nlisten: 2", "1:6: this is a no-break space"},
      {"```yaml\nhttp: 1\n```", "1:1: this ``` is Markdown"},
      {"http:1", "1:1: expected `key: value`, with a space"},
      {"http: 1\n  listen: 2", "2:9: not valid YAML"},
      {",", "1:1: expected one YAML document"},
  });
}

TEST_CASE_FIXTURE(Sandbox, "size, nesting and aliases are limited") {
  std::string laughs = "a0: &a0 [x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 12; ++i) {
    laughs += "a" + std::to_string(i) + ": &a" + std::to_string(i) + " [";
    for (int j = 0; j < 8; ++j) laughs += "*a" + std::to_string(i - 1) + ",";
    laughs += "]\n";
  }
  CHECK(error_of(laughs).ends_with("too many values, counting what aliases repeat"));
  CHECK(error_of("routes: &a [*a]").ends_with("an alias cannot be inside what it names"));
  CHECK(error_of("routes: " + std::string(100'000, '[')).ends_with("nested more than 16 deep"));
  CHECK(error_of(std::string(2 << 20, '#')).ends_with("larger than the limit of 1024 KiB"));
}

TEST_SUITE_END();

}  // namespace tarry::config
