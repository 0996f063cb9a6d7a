// The messages that wait in the delayed-message plugin, on every node of the cluster.
// `rabbitmqctl` is a shell command that runs that program, such as "ssh mq sudo rabbitmqctl". Every function throws
// std::runtime_error, with words for the user, if the command fails or a node is down. Nothing is lost then.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <vector>

#include "config/settings.hpp"
#include "daemon/migrate/management.hpp"

namespace tarry::migrate {

// By vhost and exchange.
using WaitingCounts = std::map<std::pair<std::string, std::string>, std::int64_t>;

// Throws if the command reaches another broker. Names and cluster ids can be equal, so it looks for a fresh mark.
void require_same_broker(const std::string& rabbitmqctl, const Management& management);

// Changes nothing. Empty also where the plugin is not enabled.
WaitingCounts count_waiting(const std::string& rabbitmqctl);

// The plugin goes on taking messages, but delivers none until move_waiting ends or this time has passed.
// What it delivers while an exchange is being swapped is lost, so the safe order is: move, hold, swap, move.
void hold_plugin(const std::string& rabbitmqctl, std::chrono::seconds at_most);

struct Moved {
  std::int64_t total = 0;             // that waited at the start
  std::int64_t moved = 0;             // on tarry's disk, also those that an interrupted run had put there
  std::int64_t with_user_id = 0;      // among the moved; to release them, tarry's account needs the impersonator tag
  std::int64_t left = 0;              // still in the plugin at the end: refused, or published to it meanwhile
  std::vector<std::string> problems;  // why messages were refused: the first few, a line each
};

// Moves them into the running daemon. `progress` is called many times a second.
Moved move_waiting(const config::Settings& settings, const std::string& rabbitmqctl,
                   const std::function<void(const Moved&)>& progress);

}  // namespace tarry::migrate
