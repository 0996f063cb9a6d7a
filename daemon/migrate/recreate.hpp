// Recreating an exchange or a queue under traffic.
#pragma once

#include "daemon/migrate/stand_in.hpp"

namespace tarry::migrate {

struct Broker {
  const config::Settings& settings;
  const Management& management;
};

// Both also take up where an interrupted run left off.
void recreate_exchange(const Broker& broker, const StandIn& stand_in);
void recreate_queue(const Broker& broker, const StandIn& stand_in);

}  // namespace tarry::migrate
