#include "daemon/cli/client.hpp"

#include <fmt/format.h>

#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/json/parse.hpp>
#include <boost/url/encode.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

#include "daemon/http/token.hpp"

namespace tarry::cli {
namespace {

namespace asio = boost::asio;
namespace web = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

constexpr std::size_t kReadBytes = 256 << 10;
constexpr std::uint64_t kMostKeptBytes = 1 << 30;

// Unlike Beast's string_body, it reserves no room for the whole answer, which may be a backup.
struct Pieces {
  using value_type = std::string;

  struct reader {
    reader(auto& /*head*/, std::string& to) : body(to) {}
    static void init(const auto& /*size*/, error_code& error) { error = {}; }
    static void finish(error_code& error) { error = {}; }
    std::size_t put(asio::const_buffer piece, error_code& error) {
      error = {};
      body.append(static_cast<const char*>(piece.data()), piece.size());
      return piece.size();
    }
    std::string& body;
  };
};
using Parser = web::response_parser<Pieces>;

class Connection {
 public:
  explicit Connection(const Server& server) : server_(server), who_(server.name + " at " + server.address.text()) {
    error_code error;
    const auto endpoints = tcp::resolver(io_).resolve(server.address.host, std::to_string(server.address.port), error);
    if (!error) error = wait([&](auto done) { asio::async_connect(socket_, endpoints, done); });
    if (error == asio::error::connection_refused) throw std::runtime_error(server.if_absent);
    if (error) throw std::runtime_error(fmt::format("cannot reach {}: {}", who_, error.message()));
    if (server.tls) shake_hands();
  }

  // A failure shows when the answer is read, which may tell why.
  void send(const std::string& request) {
    std::ignore = on_stream([&](auto& stream, auto done) { asio::async_write(stream, asio::buffer(request), done); });
  }

  void receive_some(Parser& parser) {
    error_code error = on_stream([&](auto& stream, auto done) {
      stream.async_read_some(input_.prepare(kReadBytes), [this, done](error_code failed, std::size_t size) {
        input_.commit(size);
        done(failed, size);
      });
    });
    if (error == asio::error::eof && parser.is_header_done() && parser.need_eof()) return parser.put_eof(error);
    if (error) throw std::runtime_error(fmt::format("{} broke off its answer: see its log", who_));
    while (!error && !parser.is_done() && input_.size() > 0) input_.consume(parser.put(input_.data(), error));
    if (error && error != web::error::need_more) throw std::runtime_error(server_.if_foreign);
  }

 private:
  void shake_hands() {
    tls_.emplace(socket_, server_.tls->connect(server_.address.host, net::Identity::kShown).release());
    const error_code error = wait([&](auto done) {
      tls_->async_handshake(asio::ssl::stream_base::client, [done](error_code failed) { done(failed, 0); });
    });
    if (!error) return;
    const bool distrusted = SSL_get_verify_result(tls_->native_handle()) != X509_V_OK;
    throw std::runtime_error(fmt::format(
        "cannot reach {}: {}", who_, distrusted ? net::tls_error(tls_->native_handle()) : "TLS: " + error.message()));
  }

  error_code on_stream(const auto& start) {
    return wait([&](auto done) { tls_ ? start(*tls_, done) : start(socket_, done); });
  }

  error_code wait(const auto& start) {
    std::optional<error_code> result;
    start([&result](error_code error, const auto&) { result = error; });
    io_.restart();
    io_.run_for(server_.patience);
    if (!result) throw std::runtime_error(fmt::format("{} has not answered for {} s", who_, server_.patience.count()));
    return *result;
  }

  const Server& server_;
  std::string who_;
  asio::io_context io_;
  tcp::socket socket_{io_};
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  boost::beast::flat_buffer input_;
};

std::string write_request(const config::Settings& settings, const Call& call) {
  std::string query;
  for (const auto& [name, value] : call.query)
    query += (query.empty() ? "?" : "&") + name + "=" + percent_encode(value);
  return fmt::format(
      "{} /api/v1/{}{} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\n"
      "Connection: close\r\n\r\n{}",
      call.method, call.path, query, settings.http.text(), http::read_token(settings.data_dir), call.body.size(),
      call.body);
}

}  // namespace

Answer call_server(const Server& server, const std::function<std::string()>& request, const Sink& sink) {
  Connection connection(server);
  connection.send(request());

  Parser parser;
  parser.body_limit(sink ? std::numeric_limits<std::uint64_t>::max() : kMostKeptBytes);
  std::string& body = parser.get().body();
  while (!parser.is_done()) {
    connection.receive_some(parser);
    if (!sink || !parser.is_header_done() || parser.get().result() != web::status::ok) continue;
    const auto total = parser.content_length();
    sink(body, total ? std::optional(*total) : std::nullopt);
    body.clear();
  }
  return {parser.get().result_int(), std::move(body)};
}

void call_daemon(const config::Settings& settings, const Call& call, const Sink& sink) {
  const std::string address = settings.http.text();
  const Server daemon{
      .name = "tarry",
      .address = settings.http,
      .if_absent = fmt::format(
          "tarry is not running: nothing listens on {}. If it listens elsewhere, give --config or --http.", address),
      .if_foreign = fmt::format("what answers at {} is not tarry's HTTP port", address),
      .patience = call.patient ? 24h : 60s};
  const Answer answer = call_server(daemon, [&] { return write_request(settings, call); }, sink);

  if (answer.status == 200) return;
  if (answer.status == 401)
    throw std::runtime_error(fmt::format("tarry at {} refused the token in {}: is that its data_dir?", address,
                                         http::token_file(settings.data_dir).string()));
  error_code error;
  const boost::json::value parsed = boost::json::parse(answer.body, error);
  const boost::json::value* text = parsed.find_pointer("/error", error);
  throw std::runtime_error(text && text->is_string() ? std::string(text->get_string()) : daemon.if_foreign);
}

std::string percent_encode(std::string_view bytes) { return boost::urls::encode(bytes, boost::urls::unreserved_chars); }

}  // namespace tarry::cli
