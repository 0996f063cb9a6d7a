#include "config/file.hpp"

#include <cerrno>
#include <fstream>

#include "config/error.hpp"

namespace tarry::config {

std::string read_text(const std::filesystem::path& path, std::size_t most_kib) {
  std::string text(most_kib * 1024 + 1, '\0');
  std::ifstream in(path, std::ios::binary);
  in.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!in.is_open() || in.bad()) {
    const std::string reason = std::generic_category().message(errno);
    throw Error(path.string() + ": cannot be read: " + reason);
  }
  if (!in.eof()) throw Error(path.string() + ": larger than the limit of " + std::to_string(most_kib) + " KiB");
  text.resize(static_cast<std::size_t>(in.gcount()));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace tarry::config
