#pragma once

#include "daemon/http/counters.hpp"
#include "daemon/http/survey.hpp"

namespace tarry::http {

// In Prometheus' text format.
std::string render_metrics(Totals totals, const Health& health, const Survey& survey);

}  // namespace tarry::http
