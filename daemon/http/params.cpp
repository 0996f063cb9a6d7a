#include "daemon/http/params.hpp"

#include <fmt/format.h>

#include <charconv>

#include "config/units.hpp"
#include "daemon/text.hpp"
#include "store/id.hpp"

namespace tarry::http {
namespace {

// Smaller numbers are most likely seconds, or a duration with no unit.
constexpr Millis kLeastUnixMillis = 100'000'000'000;

std::optional<Millis> parse_time(std::string_view text, Millis now) {
  if (text == "now") return now;
  if (const auto time = parse_rfc3339(text)) return time;
  if (const auto number = parse_integer(text); number >= kLeastUnixMillis) return number;
  const int sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  try {
    return now + sign * std::min(config::parse_duration(text), store::kLatestDue);
  } catch (const config::Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::vector<std::string> Params::all(std::string_view name) {
  std::vector<std::string> values;
  for (const auto& [key, value] : rest_)
    if (key == name) values.push_back(value);
  std::erase_if(rest_, [name](const auto& pair) { return pair.first == name; });
  return values;
}

std::optional<std::string> Params::text(std::string_view name) {
  const auto values = all(name);
  if (values.size() > 1) throw BadRequest(fmt::format("{} is given more than once", name));
  return values.empty() ? std::nullopt : std::optional(values.front());
}

std::optional<std::string> Params::nonempty(std::string_view name) {
  auto value = text(name);
  if (value && value->empty()) throw BadRequest(fmt::format("{} is empty", name));
  return value;
}

bool Params::flag(std::string_view name) {
  const std::string value = text(name).value_or("false");
  if (value != "true" && value != "false") throw BadRequest(fmt::format("{} must be true or false", name));
  return value == "true";
}

std::optional<std::int64_t> Params::number(std::string_view name, std::int64_t least, std::int64_t most) {
  const auto value = text(name);
  if (!value) return std::nullopt;
  const auto number = parse_integer(*value);
  if (!number || *number < least || *number > most)
    throw BadRequest(fmt::format("{} must be a whole number from {} to {}", name, least, most));
  return number;
}

std::optional<Millis> Params::time(std::string_view name, Millis now) {
  const auto value = nonempty(name);
  if (!value) return std::nullopt;
  const auto time = parse_time(*value, now);
  if (!time)
    throw BadRequest(fmt::format(
        "{}: \"{}\" is not a time: give one with an offset (2030-05-17T09:30:00Z), a duration from now (10m, -1h), "
        "Unix milliseconds, or now",
        name, *value));
  if (*time < 0 || *time > store::kLatestDue)
    throw BadRequest(fmt::format("{} must be within the years 1970 to 9999", name));
  return time;
}

void Params::finish() const {
  if (!rest_.empty()) throw BadRequest(fmt::format("unknown parameter \"{}\"", rest_.front().first));
}

}  // namespace tarry::http
