// Quantities as people write them, in the file and on the command line. Each throws Error, which says what is expected
// and does not repeat the text.
#pragma once

#include <string_view>

#include "config/error.hpp"
#include "store/policy.hpp"

namespace tarry::config {

// "500ms", "30 m", "1h30m", "1.5 days". Only 0 needs no unit. A fraction of a millisecond rounds up.
Millis parse_duration(std::string_view text);
// In bytes: "4096", "16MiB", "1.5 GB".
std::int64_t parse_size(std::string_view text);
// For each second, and above 0: "1000/s", "30/min", "5/10s".
double parse_rate(std::string_view text);
// A whole number that is not negative.
std::int64_t parse_count(std::string_view text);
// true, yes or on; false, no or off.
bool parse_bool(std::string_view text);

}  // namespace tarry::config
