// A value from the file, a variable or a flag, which knows where it came from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/error.hpp"

namespace tarry::config {

struct Node {
  enum class Kind { kNothing, kText, kList, kMap };

  Kind kind = Kind::kNothing;
  std::string where;      // "FILE:LINE:COLUMN", "--listen" or "TARRY_LISTEN"
  std::string key;        // in a map, its key; in a list, the list's
  std::string key_where;  // in a map
  std::string scalar;
  std::vector<Node> children;

  // Throws Error: "WHERE: KEY: what".
  [[noreturn]] void fail(const std::string& what) const;

  // Each of these fails if the value is of another kind.
  const std::string& text() const;
  // Text that fits an AMQP short string.
  const std::string& name() const;
  // The place of its text among `choices`, whatever its case.
  std::size_t choice(const std::vector<std::string_view>& choices) const;
  // A list's items, or the parts of text with commas between them.
  std::vector<Node> list() const;
  // Fails unless this is a map with no other keys.
  void expect_keys(const std::vector<std::string_view>& known) const;

  const Node* find(std::string_view child_key) const;

  // Applies a function such as parse_duration to the text, and adds the place to its error.
  template <typename Parse>
  auto parsed(Parse parse) const {
    const std::string& value = text();
    try {
      return parse(value);
    } catch (const Error& error) {
      fail(error.what());
    }
  }
};

}  // namespace tarry::config
