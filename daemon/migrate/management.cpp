#include "daemon/migrate/management.hpp"

#include <fmt/format.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/url/parse.hpp>

#include "config/address.hpp"
#include "config/secret.hpp"
#include "config/text.hpp"
#include "daemon/http/json.hpp"

namespace tarry::migrate {
namespace {

json::value parse_or_null(std::string_view body) {
  json::error_code error;
  return json::parse(body, error);
}

}  // namespace

Management::Management(std::string_view url, const config::Broker& account, const std::string& password_file,
                       const std::string& ca) {
  const auto parsed = boost::urls::parse_uri(config::trim(url));
  const std::string scheme = parsed ? config::lower(parsed->scheme()) : "";
  // An @ further on shows that the host and port are really a user and the start of a password.
  if ((scheme != "http" && scheme != "https") || parsed->encoded_host().empty() ||
      std::ranges::count(url, '@') != (parsed->has_userinfo() ? 1 : 0))
    throw std::runtime_error(
        "--management: expected http://USER:PASSWORD@HOST:15672 or https://...; in the user and password, "
        "percent-encode all but letters and digits (@ is %40), or use --management-password-file");
  const bool tls = scheme == "https";
  const std::string port = parsed->has_port() ? std::string(parsed->port()) : tls ? "443" : "80";
  const config::Endpoint address = config::parse_endpoint(std::string(parsed->encoded_host()) + ":" + port);
  server_ = {.name = "the management API",
             .address = address,
             .if_absent = fmt::format("nothing listens on {}: is the management plugin enabled there?", address.text()),
             .if_foreign = fmt::format("what answers at {} is not RabbitMQ's management API", address.text()),
             .patience = std::chrono::minutes(5)};
  if (tls) server_.tls.emplace(config::ClientTls{.ca = ca});

  prefix_ = parsed->encoded_path();
  for (const std::string_view end : {"/", "/api"})
    if (prefix_.ends_with(end)) prefix_.resize(prefix_.size() - end.size());
  user_ = parsed->has_userinfo() ? parsed->user() : account.user;
  password_ = !password_file.empty()   ? config::read_password(password_file)
              : parsed->has_userinfo() ? parsed->password()
                                       : account.password;
}

cli::Answer Management::call(std::string_view method, const Path& path, std::string_view query,
                             const std::string& body) const {
  std::string target = prefix_ + "/api";
  for (const std::string& part : path) target += "/" + cli::percent_encode(part);
  return cli::call_server(server_, [&] {
    return fmt::format(
        "{} {}{}{} HTTP/1.1\r\nHost: {}\r\nAuthorization: Basic {}\r\nContent-Type: application/json\r\n"
        "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        method, target, query.empty() ? "" : "?", query, server_.address.text(),
        http::to_base64(user_ + ":" + password_), body.size(), body);
  });
}

std::string Management::accept(cli::Answer answer, std::string_view method, const Path& path) const {
  if (answer.status / 100 == 2) return std::move(answer.body);
  const std::string reason = text(parse_or_null(answer.body), "reason");
  const std::string failed =
      fmt::format("the management API at {} answered {} to {} /api/{}{}", server_.address.text(), answer.status, method,
                  fmt::join(path, "/"), reason.empty() ? "" : ": " + reason);
  if (answer.status != 401) throw std::runtime_error(failed);
  throw std::runtime_error(
      fmt::format("{}. Check the password of user '{}', which needs the administrator tag and permissions in the vhost",
                  failed, user_));
}

json::value Management::get(const Path& path, std::string_view query) const {
  cli::Answer answer = call("GET", path, query, "");
  if (answer.status == 404) return nullptr;
  json::value value = parse_or_null(accept(std::move(answer), "GET", path));
  if (value.is_null()) throw std::runtime_error(server_.if_foreign);
  return value;
}

void Management::put(const Path& path, const json::value& body) const {
  accept(call("PUT", path, "", json::serialize(body)), "PUT", path);
}

void Management::remove(const Path& path) const {
  if (cli::Answer answer = call("DELETE", path, "", ""); answer.status != 404)
    accept(std::move(answer), "DELETE", path);
}

void Management::define(std::string_view kind, const json::array& things) const {
  if (things.empty()) return;
  accept(call("POST", {"definitions"}, "", json::serialize(json::object{{kind, things}})), "POST", {"definitions"});
}

std::string Management::definitions() const {
  return accept(call("GET", {"definitions"}, "", ""), "GET", {"definitions"});
}

json::array Management::statistics(const std::string& kind, std::string_view columns) const {
  cli::Answer answer = call("GET", {kind}, fmt::format("columns={}", columns), "");
  if (answer.status == 400) return {};  // they are turned off
  return items(parse_or_null(accept(std::move(answer), "GET", {kind})));
}

Topology Management::topology() const {
  const auto list = [this](const std::string& kind) {
    json::value found = get({kind}, "disable_stats=true&enable_queue_totals=true");
    if (!found.is_array()) throw std::runtime_error(server_.if_foreign);
    return std::move(found.get_array());
  };
  // Only an administrator may list users. Anyone else would be shown a part of the rest, and no error.
  Topology topology{.users = list("users")};
  topology.exchanges = list("exchanges");
  topology.queues = list("queues");
  topology.bindings = list("bindings");
  topology.policies = list("policies");
  topology.operator_policies = list("operator-policies");
  topology.parameters = list("parameters");
  topology.permissions = list("permissions");
  topology.nodes = list("nodes");
  topology.connections = statistics("connections", "name,vhost,user,protocol,client_properties");
  topology.channels = statistics("channels", "connection_details,message_stats");
  topology.consumers = statistics("consumers", "queue,channel_details");
  topology.overview = get({"overview"}, "");
  return topology;
}

}  // namespace tarry::migrate
