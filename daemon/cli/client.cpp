#include "daemon/cli/client.hpp"

#include <fmt/format.h>

#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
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
  Connection(const config::Endpoint& address, std::chrono::seconds patience)
      : address_(address.text()), patience_(patience) {
    error_code error;
    const auto endpoints = tcp::resolver(io_).resolve(address.host, std::to_string(address.port), error);
    if (!error) error = wait([&](auto done) { asio::async_connect(socket_, endpoints, done); });
    if (error == asio::error::connection_refused)
      throw std::runtime_error(fmt::format(
          "tarry is not running: nothing listens on {}. If it listens elsewhere, give --config or --http.", address_));
    if (error) throw std::runtime_error(fmt::format("cannot reach tarry at {}: {}", address_, error.message()));
  }

  // A failure shows when the answer is read, which may tell why.
  void send(const std::string& request) {
    std::ignore = wait([&](auto done) { asio::async_write(socket_, asio::buffer(request), done); });
  }

  void receive_some(Parser& parser) {
    error_code error = wait([&](auto done) {
      socket_.async_read_some(input_.prepare(kReadBytes), [this, done](error_code failed, std::size_t size) {
        input_.commit(size);
        done(failed, size);
      });
    });
    if (error) throw std::runtime_error(fmt::format("tarry at {} broke off its answer: see its log", address_));
    while (!error && !parser.is_done() && input_.size() > 0) input_.consume(parser.put(input_.data(), error));
    if (error && error != web::error::need_more) throw not_tarry();
  }

  std::runtime_error not_tarry() const {
    return std::runtime_error(fmt::format("what answers at {} is not tarry's HTTP port", address_));
  }

 private:
  error_code wait(const auto& start) {
    std::optional<error_code> result;
    start([&result](error_code error, const auto&) { result = error; });
    io_.restart();
    io_.run_for(patience_);
    if (!result)
      throw std::runtime_error(fmt::format("tarry at {} has not answered for {} s", address_, patience_.count()));
    return *result;
  }

  std::string address_;
  std::chrono::seconds patience_;
  asio::io_context io_;
  tcp::socket socket_{io_};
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

void call_daemon(const config::Settings& settings, const Call& call, const Sink& sink) {
  Connection connection(settings.http, call.patient ? 24h : 60s);
  connection.send(write_request(settings, call));

  Parser parser;
  parser.body_limit(std::numeric_limits<std::uint64_t>::max());
  std::string& body = parser.get().body();
  while (!parser.is_done()) {
    connection.receive_some(parser);
    if (!parser.is_header_done() || parser.get().result() != web::status::ok) continue;
    const auto total = parser.content_length();
    sink(body, total ? std::optional(*total) : std::nullopt);
    body.clear();
  }

  if (parser.get().result() == web::status::ok) return;
  if (parser.get().result() == web::status::unauthorized)
    throw std::runtime_error(fmt::format("tarry at {} refused the token in {}: is that its data_dir?",
                                         settings.http.text(), http::token_file(settings.data_dir).string()));
  error_code error;
  const boost::json::value answer = boost::json::parse(body, error);
  const boost::json::value* text = answer.find_pointer("/error", error);
  if (!text || !text->is_string()) throw connection.not_tarry();
  throw std::runtime_error(std::string(text->get_string()));
}

std::string percent_encode(std::string_view bytes) { return boost::urls::encode(bytes, boost::urls::unreserved_chars); }

}  // namespace tarry::cli
