// Definitions files, such as a broker loads at boot.
#pragma once

#include "daemon/migrate/plan.hpp"

namespace tarry::migrate {

struct Converted {
  std::string text;
  std::vector<std::string> warnings;
};

// Makes the delayed exchanges ordinary. What points into them is pointed at inlets, which are added, or is warned of.
// Throws an error that starts with the line's number.
Converted convert_definitions(std::string_view text, const config::Settings& settings, bool with_inlets);

}  // namespace tarry::migrate
