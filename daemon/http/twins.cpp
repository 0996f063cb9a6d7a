#include "daemon/http/twins.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include "daemon/http/line.hpp"

namespace tarry::http {

std::string_view Twins::tell_apart(std::string_view line) {
  line = bare_line(line);
  // An export's lines take no memory here.
  if (!line.starts_with('{') || line.starts_with(R"({"id":")") || line.starts_with(kSkippedLine) || line == "{")
    return line;
  const std::int64_t copy = ++seen_[XXH3_64bits(line.data(), line.size())];
  if (copy == 1) return line;
  numbered_ = fmt::format(R"({{"copy":{},{})", copy, line.substr(1));
  return numbered_;
}

std::string key_for_line(std::string_view line) {
  const XXH128_hash_t hash = XXH3_128bits(line.data(), line.size());
  return fmt::format("import-{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace tarry::http
