// What a migration asks of the running tarry.
#pragma once

#include "daemon/migrate/plan.hpp"

namespace tarry::migrate {

Sidecar ask_sidecar(const config::Settings& settings);
void remember_delayed(const config::Settings& settings, const Name& exchange, const std::string& type);

// Makes tarry's clients in one vhost wait. It ends with this object, or within seconds if the program is killed.
class Standstill {
 public:
  Standstill(const config::Settings& settings, std::string vhost) : settings_(settings), vhost_(std::move(vhost)) {}
  Standstill(const Standstill&) = delete;
  Standstill& operator=(const Standstill&) = delete;
  ~Standstill();

  // Both return once the broker has answered all that was under way.
  void stop_consumers(const std::string& queue);
  // Consumers that were stopped stay so.
  void stop_all();
  // To be called often during long work.
  void renew();

 private:
  bool call(const std::string& duration);
  void wait_until_still();

  const config::Settings& settings_;
  std::string vhost_;
  std::optional<std::string> queue_;
  bool only_consumers_ = false;
  std::optional<Millis> called_at_;
};

}  // namespace tarry::migrate
