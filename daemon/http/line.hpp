// A message as one line of an export, which keeps all of it byte for byte.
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

// Nothing if the line is blank. Throws BadLine unless it is a message that can be released.
std::optional<store::Message> read_line(std::string_view line, std::int64_t max_message_size);

// Enough for a body in which some tool has escaped every character that is not ASCII.
constexpr std::int64_t max_line_bytes(std::int64_t max_message_size) { return 3 * max_message_size + (2 << 20); }

}  // namespace tarry::http
