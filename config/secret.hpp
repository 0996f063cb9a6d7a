#pragma once

#include <filesystem>
#include <string>

#include "config/error.hpp"

namespace tarry::config {

// The one line of a password file, without its line ending. Throws Error.
std::string read_password(const std::filesystem::path& path);

}  // namespace tarry::config
