#pragma once

#include <utility>  // Asio 1.81 needs it first

#include <boost/asio/ip/tcp.hpp>

#include "daemon/net/tls.hpp"
#include "daemon/net/wire.hpp"

namespace tarry::net {

std::unique_ptr<Wire> make_wire(boost::asio::ip::tcp::socket socket, TlsSession tls);

}  // namespace tarry::net
