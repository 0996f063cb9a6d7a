#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "store/policy.hpp"

namespace tarry {

// Users' bytes made safe for one line of a log or terminal: control characters and what is not UTF-8 become \xNN.
std::string printable(std::string_view bytes);

// "2027-01-02T07:30:00.250Z"
std::string format_rfc3339(Millis time);
// Nothing unless it is a date, a time and an offset. A fraction of a millisecond rounds up.
std::optional<Millis> parse_rfc3339(std::string_view text);

}  // namespace tarry
