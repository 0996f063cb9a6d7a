#pragma once

#include <filesystem>
#include <string>

namespace tarry::config {

// All of a file but for a UTF-8 byte-order mark. Throws Error if it cannot be read or has more than `most_kib`.
std::string read_text(const std::filesystem::path& path, std::size_t most_kib);

}  // namespace tarry::config
