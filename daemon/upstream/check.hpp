#pragma once

#include "config/settings.hpp"

namespace tarry::upstream {

struct Finding {
  bool ok;
  std::string text;
};

// Tries each broker and tarry's login on it, and the rights that the routes need.
std::vector<Finding> check_upstream(const config::Settings& settings);

}  // namespace tarry::upstream
