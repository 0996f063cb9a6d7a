// A message as one line of JSON. An export keeps all of it byte for byte, and an import also reads what people write.
#pragma once

#include <stdexcept>

#include "store/message.hpp"

namespace tarry::http {

// How a line starts that stands in for a message that could not be read.
inline constexpr std::string_view kSkippedLine = R"({"skipped":)";

// With its newline.
std::string write_line(const store::Message& message);

struct BadLine : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Line {
  store::Message message;
  bool has_id = false;
  bool from_plugin = false;  // it waited on a delayed exchange
  Millis delay_ms = 0;       // its x-delay, if that was positive. The message has it negated.
};

// The line without a byte-order mark or white space around it.
std::string_view bare_line(std::string_view line);

// Nothing if the line is blank. Throws BadLine unless it is a message that can be released.
std::optional<Line> read_line(std::string_view line, std::int64_t max_message_size, Millis now);

// Enough for a body in which some tool has escaped every character that is not ASCII.
constexpr std::int64_t max_line_bytes(std::int64_t max_message_size) { return 3 * max_message_size + (2 << 20); }

}  // namespace tarry::http
