// Finds the first route that matches a publish.
#pragma once

#include <string_view>

#include "config/settings.hpp"

namespace tarry::config {

class Router {
 public:
  // Throws Error for a pattern over 255 bytes.
  explicit Router(std::vector<Route> routes);

  // Null if none matches; a from_queue route never does. It allocates nothing, and any thread may call it.
  const Route* find(std::string_view vhost, std::string_view exchange, std::string_view routing_key,
                    bool delayed_exchange = false) const;
  // Whether `hold: false` applies to some publish to this exchange, or with none given, to any in the vhost. It is
  // slow.
  bool passes_some(std::string_view vhost, std::optional<std::string_view> exchange, bool delayed_exchange) const;
  const std::vector<Route>& routes() const { return routes_; }

 private:
  struct Index;

  std::vector<Route> routes_;
  std::shared_ptr<const Index> index_;
};

}  // namespace tarry::config
