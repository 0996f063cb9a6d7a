#include "daemon/net/loop.hpp"

#include "daemon/log.hpp"
#include "daemon/net/socket_wire.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

namespace tarry::net {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using std::chrono::milliseconds;

void repeat(const std::shared_ptr<asio::steady_timer>& timer, Millis period_ms, std::function<void()> work) {
  timer->expires_after(milliseconds(period_ms));
  timer->async_wait([=, work = std::move(work)](error_code) {
    work();
    repeat(timer, period_ms, work);
  });
}

void await_signal(const std::shared_ptr<asio::signal_set>& signal, std::function<void()> work) {
  signal->async_wait([=, work = std::move(work)](error_code, int) {
    work();
    await_signal(signal, work);
  });
}

Peer peer_of(const tcp::endpoint& endpoint) {
  asio::ip::address address = endpoint.address();
  if (address.is_v6() && address.to_v6().is_v4_mapped())
    address = make_address_v4(asio::ip::v4_mapped, address.to_v6());
  return {config::Endpoint{address.to_string(), endpoint.port()}.text(), address.is_loopback()};
}

struct Listener : std::enable_shared_from_this<Listener> {
  Listener(tcp::acceptor acceptor, std::function<TlsSession()> make_tls,
           std::function<void(std::unique_ptr<Wire>, Peer)> accepted)
      : acceptor(std::move(acceptor)), make_tls(std::move(make_tls)), accepted(std::move(accepted)) {}

  void accept() {
    acceptor.async_accept([weak = weak_from_this()](error_code error, tcp::socket socket) {
      if (const auto self = weak.lock()) error ? self->pause(error) : self->take(std::move(socket));
    });
  }

  void take(tcp::socket socket) {
    error_code gone;
    const tcp::endpoint remote = socket.remote_endpoint(gone);
    if (!gone) accepted(make_wire(std::move(socket), make_tls()), peer_of(remote));
    accept();
  }

  // Out of descriptors, most likely: trying again at once would spin.
  void pause(error_code error) {
    warnings.warn(steady_ms(), [&] { return "cannot accept a connection: " + error.message(); });
    timer.expires_after(milliseconds(100));
    timer.async_wait([weak = weak_from_this()](error_code) {
      if (const auto self = weak.lock()) self->accept();
    });
  }

  tcp::acceptor acceptor;
  std::function<TlsSession()> make_tls;
  std::function<void(std::unique_ptr<Wire>, Peer)> accepted;
  asio::steady_timer timer{acceptor.get_executor()};
  log::Throttle warnings;
};

}  // namespace

Millis steady_ms() {
  return std::chrono::duration_cast<milliseconds>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Loop::Loop() : context_(std::make_unique<asio::io_context>(1)) {
  // OpenSSL writes to sockets without MSG_NOSIGNAL.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
}

Loop::~Loop() = default;

void Loop::run() { context_->run(); }

void Loop::stop() { context_->stop(); }

void Loop::post(std::function<void()> work) { asio::post(*context_, std::move(work)); }

void Loop::every(Millis period_ms, std::function<void()> work) {
  repeat(std::make_shared<asio::steady_timer>(*context_), period_ms, std::move(work));
}

void Loop::on_signal(int number, std::function<void()> work) {
  await_signal(std::make_shared<asio::signal_set>(*context_, number), std::move(work));
}

std::shared_ptr<void> Loop::listen(const config::Endpoint& endpoint, std::function<TlsSession()> make_tls,
                                   std::function<void(std::unique_ptr<Wire>, Peer)> accepted) {
  try {
    const auto found =
        tcp::resolver(*context_).resolve(endpoint.host, std::to_string(endpoint.port), tcp::resolver::passive);
    const auto listener = std::make_shared<Listener>(tcp::acceptor(*context_, found.begin()->endpoint()),
                                                     std::move(make_tls), std::move(accepted));
    listener->accept();
    return listener;
  } catch (const boost::system::system_error& error) {
    throw std::runtime_error("cannot listen on " + endpoint.text() + ": " + error.code().message());
  }
}

}  // namespace tarry::net
