// The broker's management API. Calls throw, with the broker's words or a plain account of what failed.
#pragma once

#include "daemon/cli/client.hpp"
#include "daemon/migrate/topology.hpp"

namespace tarry::migrate {

class Management {
 public:
  // What follows /api/. The parts are encoded here.
  using Path = std::vector<std::string>;

  // The user and password of `account` stand in for those that the URL lacks. `ca` may be empty.
  Management(std::string_view url, const config::Broker& account, const std::string& password_file,
             const std::string& ca);

  // Null if there is no such thing.
  json::value get(const Path& path, std::string_view query = "disable_stats=true") const;
  void put(const Path& path, const json::value& body) const;
  // Does nothing if there is no such thing.
  void remove(const Path& path) const;
  // Adds exchanges, queues or bindings, or replaces policies, parameters or permissions. Nothing else can bind a
  // queue that is exclusive to another connection.
  void define(std::string_view kind, const json::array& things) const;

  std::string definitions() const;
  Topology topology() const;

  const std::string& user() const { return user_; }
  const std::string& password() const { return password_; }

 private:
  cli::Answer call(std::string_view method, const Path& path, std::string_view query, const std::string& body) const;
  // The body of a successful answer.
  std::string accept(cli::Answer answer, std::string_view method, const Path& path) const;
  json::array statistics(const std::string& kind, std::string_view columns) const;

  cli::Server server_;
  std::string prefix_, user_, password_;
};

}  // namespace tarry::migrate
