#pragma once

#include "daemon/http/counters.hpp"
#include "store/store.hpp"

namespace tarry::http {

struct Readings {
  Totals totals;
  Health health;
  store::Summary summary;
  Millis summary_time = 0;  // by the store's clock
  bool summary_fresh = false;
};

// In Prometheus' text format.
std::string render_metrics(Readings readings);

}  // namespace tarry::http
