// The API's bearer token, which the daemon and the command line share through data_dir.
#pragma once

#include <filesystem>
#include <string>

namespace tarry::http {

std::filesystem::path token_file(const std::filesystem::path& data_dir);

// Both throw, naming the file.
std::string read_token(const std::filesystem::path& data_dir);
// Makes one if there is none, and leaves it readable by its owner alone.
std::string ensure_token(const std::filesystem::path& data_dir);

// Whether an Authorization header carries the token. The time taken tells nothing of its content.
bool bears_token(std::string_view authorization, std::string_view token);

}  // namespace tarry::http
