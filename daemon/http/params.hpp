#pragma once

#include "daemon/http/handler.hpp"
#include "store/policy.hpp"

namespace tarry::http {

std::optional<std::int64_t> parse_integer(std::string_view text);

// A request's query string. Every call throws BadRequest, naming the parameter, for what it cannot accept.
class Params {
 public:
  explicit Params(Pairs query) : rest_(std::move(query)) {}

  std::vector<std::string> all(std::string_view name);
  std::optional<std::string> text(std::string_view name);
  std::optional<std::string> nonempty(std::string_view name);
  bool flag(std::string_view name);
  std::optional<std::int64_t> number(std::string_view name, std::int64_t least, std::int64_t most);
  // RFC 3339, Unix milliseconds, "now", or a duration from now such as "10m" or "-1h".
  std::optional<Millis> time(std::string_view name, Millis now);

  // Refuses any that has not been asked for: ignoring a misspelt filter would widen a change.
  void finish() const;

 private:
  Pairs rest_;
};

}  // namespace tarry::http
