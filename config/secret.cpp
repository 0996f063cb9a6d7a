#include "config/secret.hpp"

#include "config/file.hpp"

namespace tarry::config {

std::string read_password(const std::filesystem::path& path) {
  std::string password = read_text(path, 64);  // an OAuth 2 token is a password too
  password.erase(password.find_last_not_of("\r\n") + 1);
  if (password.empty()) throw Error(path.string() + ": the password file is empty");
  if (password.find_first_of(std::string_view("\n\0", 2)) != std::string::npos) {
    throw Error(path.string() + ": a password file holds one line of UTF-8 text, the password alone");
  }
  return password;
}

}  // namespace tarry::config
