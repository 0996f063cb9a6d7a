#include "daemon/http/listener.hpp"

#include <fmt/format.h>

#include <atomic>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/url/parse.hpp>

#include "daemon/log.hpp"

namespace tarry::http {
namespace {

namespace asio = boost::asio;
namespace web = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

constexpr int kMaxConnections = 256;
constexpr int kMaxApiCalls = 32;  // waiting or running
constexpr int kMaxUploads = 4;
constexpr std::size_t kApiThreads = 3;
constexpr std::uint32_t kMaxHeadBytes = 16 << 10;
constexpr std::size_t kReadBytes = 32 << 10;
constexpr auto kHeadTimeout = 20s;  // idle time included
constexpr auto kTransferTimeout = 120s;
constexpr auto kStreamTimeout = 1h;  // an export may be piped into something slow
constexpr auto kLinger = 2s;

// Counts what is in use. A ticket may outlive its quota, and end on any thread.
class Quota {
 public:
  using Ticket = std::shared_ptr<void>;

  explicit Quota(int most) : most_(most) {}
  // Null if none is left.
  Ticket take() const { return tickets_.use_count() <= most_ ? tickets_ : nullptr; }

 private:
  int most_;
  Ticket tickets_ = std::make_shared<char>();
};

struct Shared {
  asio::io_context& io;
  Router router;
  Quota connections{kMaxConnections}, api_calls{kMaxApiCalls}, uploads{kMaxUploads};
  asio::thread_pool scrape_thread{1}, api_threads{kApiThreads};
};

Response handle(const Route& route, const Request& request) {
  try {
    return route.handler(request);
  } catch (const Refusal& refusal) {
    return error_response(refusal.status, refusal.what());
  } catch (const std::exception& error) {
    log::error(fmt::format("HTTP {} failed: {}", request.path, error.what()));
    return error_response(500, error.what());
  }
}

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& shared, tcp::socket socket, Quota::Ticket ticket)
      : shared_(shared), socket_(std::move(socket)), deadline_(shared.io), ticket_(std::move(ticket)) {}

  void read_request() {
    parser_.emplace();
    parser_->header_limit(kMaxHeadBytes);
    parser_->body_limit(std::numeric_limits<std::uint64_t>::max());
    request_ = {};
    call_ = upload_ = nullptr;
    allow(kHeadTimeout);
    parse(&Connection::route);
  }

 private:
  using Step = void (Connection::*)();

  void allow(std::chrono::seconds time) {
    deadline_.expires_after(time);
    deadline_.async_wait([weak = weak_from_this()](error_code error) {
      if (const auto self = weak.lock(); self && !error) std::ignore = self->socket_.close(error);
    });
  }

  // Reads the head, or the body if the head is done.
  void parse(Step next) {
    const bool head = next == &Connection::route;
    const auto done = [&] { return head ? parser_->is_header_done() : parser_->is_done(); };
    error_code error;
    while (!done() && !error && input_.size() > 0) input_.consume(parser_->put(input_.data(), error));
    if (error == web::error::body_limit) return refuse(413, too_large());
    if (error == web::error::header_limit || input_.size() > kMaxHeadBytes + kReadBytes)
      return refuse(431, "the request's head is too large");
    if (error && error != web::error::need_more) return refuse(400, "not an HTTP request: " + error.message());
    if (done()) return (this->*next)();
    socket_.async_read_some(input_.prepare(kReadBytes),
                            [self = shared_from_this(), next](error_code failed, std::size_t size) {
                              self->input_.commit(size);
                              if (!failed) self->parse(next);
                            });
  }

  void route() {
    const auto& head = parser_->get();
    const auto url = boost::urls::parse_origin_form(head.target());
    if (!url) return refuse(400, "the URL is malformed: percent-encode its special characters");
    error_code unknown;
    request_ = {.method = head.method_string(),
                .path = url->path(),
                .authorization = head[web::field::authorization],
                .peer = socket_.remote_endpoint(unknown).address().to_string()};
    for (const auto& parameter : url->params()) request_.query.emplace_back(parameter.key, parameter.value);
    route_ = shared_.router(request_);

    if (route_.thread == Thread::kNetwork) return respond(handle(route_, request_));
    if (route_.thread == Thread::kApi) {
      call_ = shared_.api_calls.take();
      if (!call_) return refuse(503, "too many API calls are waiting for the store");
    }
    parser_->is_done() ? run_handler() : read_body();
  }

  void read_body() {
    if (parser_->content_length().value_or(1) > route_.body_limit) return refuse(413, too_large());
    upload_ = shared_.uploads.take();
    if (!upload_) return refuse(503, "too many imports are running");
    parser_->body_limit(route_.body_limit);
    allow(kTransferTimeout);
    if (!boost::beast::iequals(parser_->get()[web::field::expect], "100-continue")) return parse_body();
    output_ = "HTTP/1.1 100 Continue\r\n\r\n";
    write(&Connection::parse_body);
  }
  void parse_body() { parse(&Connection::run_handler); }

  std::string too_large() const {
    if (route_.body_limit == 0) return "this call takes no body: its parameters go in the query string";
    return fmt::format("the request's body is larger than {} bytes", route_.body_limit);
  }

  // Runs `work` on the route's thread, and what it returns back on the network thread.
  void offload(std::function<std::function<void()>()> work) {
    deadline_.cancel();
    auto& pool = route_.thread == Thread::kApi ? shared_.api_threads : shared_.scrape_thread;
    asio::post(pool, [self = shared_from_this(), work = std::move(work)]() mutable {
      auto then = work();
      auto& io = self->shared_.io;
      asio::post(io, [self = std::move(self), then = std::move(then)] { then(); });
    });
  }

  void run_handler() {
    request_.body = std::move(parser_->get().body());
    offload([this] {
      Response response = handle(route_, request_);
      std::string().swap(request_.body);
      return [this, response = std::move(response)]() mutable { respond(std::move(response)); };
    });
  }

  void refuse(unsigned status, const std::string& text) { respond(error_response(status, text), false); }

  void respond(Response response, bool may_continue = true) {
    stream_ = std::move(response.stream);
    const bool sized = !stream_ || response.stream_bytes;
    const bool http_1_1 = parser_->is_header_done() && parser_->get().version() >= 11;
    chunked_ = !sized && http_1_1;
    keep_alive_ = may_continue && http_1_1 && parser_->is_done() && parser_->keep_alive();

    const std::string_view reason = web::obsolete_reason(web::int_to_status(response.status));
    output_ = fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n", response.status, reason, response.type);
    output_ += "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n";
    for (const auto& [name, value] : response.headers) output_ += fmt::format("{}: {}\r\n", name, value);
    if (sized) output_ += fmt::format("Content-Length: {}\r\n", response.stream_bytes.value_or(response.body.size()));
    if (chunked_) output_ += "Transfer-Encoding: chunked\r\n";
    output_ += keep_alive_ ? "\r\n" : "Connection: close\r\n\r\n";
    if (request_.method != "HEAD") content_ = std::move(response.body);
    allow(kTransferTimeout);
    write(&Connection::after_write);
  }

  void write(Step next) {
    const std::array<asio::const_buffer, 2> buffers{asio::buffer(output_), asio::buffer(content_)};
    asio::async_write(socket_, buffers, [self = shared_from_this(), next](error_code error, std::size_t) {
      std::string().swap(self->content_);
      if (!error) return (self.get()->*next)();
      // Closing a backup's file frees its blocks, which takes too long for this thread.
      if (self->stream_) asio::post(self->shared_.api_threads, [stream = std::exchange(self->stream_, nullptr)] {});
    });
  }

  void after_write() {
    if (stream_) return offload([this] { return next_piece(); });
    if (keep_alive_) return read_request();
    error_code ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    call_ = upload_ = nullptr;
    allow(kLinger);
    drain();
  }

  std::function<void()> next_piece() {
    try {
      content_ = stream_();
    } catch (const std::exception& error) {
      log::error(fmt::format("HTTP {} was cut short: {}", request_.path, error.what()));
      stream_ = nullptr;
      return [] {};
    }
    if (content_.empty()) stream_ = nullptr;
    output_ = chunked_ ? fmt::format("{:x}\r\n", content_.size()) : "";
    if (chunked_) content_ += "\r\n";
    return [this] {
      allow(kStreamTimeout);
      write(&Connection::after_write);
    };
  }

  // Closing with input unread would reset the connection, and the client might never see the answer.
  void drain() {
    socket_.async_read_some(input_.prepare(kReadBytes), [self = shared_from_this()](error_code error, std::size_t) {
      if (!error) self->drain();
    });
  }

  Shared& shared_;
  tcp::socket socket_;
  asio::steady_timer deadline_;
  Quota::Ticket ticket_, call_, upload_;
  boost::beast::flat_buffer input_;
  std::optional<web::request_parser<web::string_body>> parser_;
  Request request_;
  Route route_{};
  std::string output_, content_;
  std::function<std::string()> stream_;
  bool chunked_ = false, keep_alive_ = false;
};

tcp::acceptor bind(asio::io_context& io, const config::Endpoint& address) {
  try {
    return {io, tcp::resolver(io).resolve(address.host, std::to_string(address.port)).begin()->endpoint()};
  } catch (const boost::system::system_error& error) {
    throw std::runtime_error("cannot listen for HTTP on " + address.text() + ": " + error.code().message());
  }
}

class Acceptor : public Listener {
 public:
  Acceptor(asio::io_context& io, const config::Endpoint& address, Router router)
      : shared_{io, std::move(router)}, acceptor_(bind(io, address)), retry_(io) {
    accept();
  }

 private:
  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (error) return accept_later(error);
      failing_ = false;
      std::ignore = socket.set_option(tcp::no_delay(true), error);
      if (auto ticket = shared_.connections.take())
        std::make_shared<Connection>(shared_, std::move(socket), std::move(ticket))->read_request();
      accept();
    });
  }

  // With no file descriptor left, accepting again at once would spin.
  void accept_later(error_code error) {
    if (!std::exchange(failing_, true)) log::warn(fmt::format("cannot accept HTTP connections: {}", error.message()));
    retry_.expires_after(100ms);
    retry_.async_wait([this](error_code) { accept(); });
  }

  Shared shared_;
  tcp::acceptor acceptor_;
  asio::steady_timer retry_;
  bool failing_ = false;
};

}  // namespace

std::unique_ptr<Listener> listen(asio::io_context& io, const config::Endpoint& address, Router router) {
  return std::make_unique<Acceptor>(io, address, std::move(router));
}

}  // namespace tarry::http
