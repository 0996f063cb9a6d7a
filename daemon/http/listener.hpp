// HTTP/1.1 connections: reads requests within fixed limits, and runs each one's handler on the thread it asks for.
#pragma once

#include "config/settings.hpp"
#include "daemon/http/handler.hpp"

namespace boost::asio {
class io_context;
}

namespace tarry::http {

class Listener {
 public:
  // Waits for the handlers that are running.
  virtual ~Listener() = default;
};

// Throws if it cannot. `io` must not be run once the listener is gone.
std::unique_ptr<Listener> listen(boost::asio::io_context& io, const config::Endpoint& address, Router router);

}  // namespace tarry::http
