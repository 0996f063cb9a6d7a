// A line with no id and no key is known by its text, so that a second import does not store it again. Two such lines in
// one file are still two messages, so each repeat gets a field `copy` with its number.
#pragma once

#include <absl/container/btree_map.h>

#include <string>

namespace tarry::http {

class Twins {
 public:
  static constexpr std::size_t kMostAdded = 32;  // bytes, to a line

  // The bare line, with `copy` if it has come before. Valid until the next call, and no longer than `line` is.
  std::string_view tell_apart(std::string_view line);

 private:
  absl::btree_map<std::uint64_t, std::int64_t> seen_;  // by hash: a false match only adds a needless `copy`
  std::string numbered_;
};

// The key that stands for a line's text.
std::string key_for_line(std::string_view line);

}  // namespace tarry::http
