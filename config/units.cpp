#include "config/units.hpp"

#include <charconv>
#include <span>

#include "config/text.hpp"

namespace tarry::config {
namespace {

struct Unit {
  std::string_view spellings;
  std::int64_t worth;
};

constexpr Millis kDay = 86'400'000;
constexpr Millis kLongest = 36'500 * kDay;
constexpr std::int64_t kLargest = 1LL << 50;
constexpr std::string_view kDigits = "0123456789";

constexpr Unit kTimeUnits[] = {{"ms msec millisecond milliseconds", 1},
                               {"s sec secs second seconds", 1000},
                               {"m min mins minute minutes", 60'000},
                               {"h hr hrs hour hours", 3'600'000},
                               {"d day days", kDay},
                               {"w week weeks", 7 * kDay}};
constexpr Unit kSizeUnits[] = {{"b byte bytes", 1},       {"kb", 1000},
                               {"mb", 1'000'000},         {"gb", 1'000'000'000},
                               {"tb", 1'000'000'000'000}, {"kib ki k", 1LL << 10},
                               {"mib mi m", 1LL << 20},   {"gib gi g", 1LL << 30},
                               {"tib ti t", 1LL << 40}};

std::optional<std::int64_t> worth_of(std::string_view unit, std::span<const Unit> units) {
  const std::string spelling = lower(unit);
  for (const Unit& known : units) {
    if (std::ranges::count(split(known.spellings, ' '), spelling) != 0) return known.worth;
  }
  return std::nullopt;
}

// A decimal number, kept exact, and the unit after it.
struct Term {
  std::int64_t digits = 0, divisor = 1;
  std::string_view unit;

  __int128 times(std::int64_t worth) const { return (static_cast<__int128>(digits) * worth + divisor - 1) / divisor; }
};

Term take_term(std::string_view& rest, const std::string& expected) {
  if (rest.starts_with('-')) throw Error("it cannot be negative");
  std::string number(rest.substr(0, rest.find_first_not_of("0123456789.")));
  rest.remove_prefix(number.size());
  if (rest.starts_with(',')) throw Error("a comma is ambiguous in a number: write 1500 or 1.5");
  Term term{.unit = trim(rest.substr(0, rest.find_first_of(kDigits)))};
  rest.remove_prefix(std::min(rest.size(), rest.find_first_of(kDigits)));

  if (number.size() > 18) throw Error("the number has too many digits");
  if (const std::size_t point = number.find('.'); point != std::string::npos) {
    number.erase(point, 1);
    for (std::size_t i = point; i < number.size(); ++i) term.divisor *= 10;
  }
  if (number.empty() || number.find('.') != std::string::npos) throw Error(expected);
  term.digits = std::stoll(number);
  return term;
}

}  // namespace

Millis parse_duration(std::string_view text) {
  const std::string expected = "expected a duration such as 500ms, 30s, 5m, 1h30m or 2d";
  std::string_view rest = trim(text);
  if (rest == "0") return 0;
  __int128 total = 0;
  do {
    const Term term = take_term(rest, expected);
    if (term.unit.empty()) throw Error("a duration needs a unit: ms, s, m, h or d");
    if (term.unit == "M") throw Error("M could mean minutes or months: write m for minutes, or count in days");
    const auto worth = worth_of(term.unit, kTimeUnits);
    if (!worth) throw Error("unknown unit: " + expected);
    total += term.times(*worth);
    if (total > kLongest) throw Error("a duration is 36500d at most");
  } while (!rest.empty());
  return static_cast<Millis>(total);
}

std::int64_t parse_size(std::string_view text) {
  const std::string expected = "expected a size such as 4096, 512KiB, 16MiB or 1GB";
  std::string_view rest = trim(text);
  const Term term = take_term(rest, expected);
  const auto worth = worth_of(term.unit.empty() ? "b" : term.unit, kSizeUnits);
  if (!worth || !rest.empty() || (*worth == 1 && term.divisor != 1)) throw Error(expected);
  if (term.times(*worth) > kLargest) throw Error("a size is 1024TiB at most");
  return static_cast<std::int64_t>(term.times(*worth));
}

double parse_rate(std::string_view text) {
  const std::string expected = "expected a rate with its unit, such as 1000/s or 30/m";
  const auto parts = split(text, '/');
  if (parts.size() != 2) throw Error(expected);
  std::string_view rest = trim(parts[0]);
  const Term count = take_term(rest, expected);
  const std::string period(trim(parts[1]));
  if (!count.unit.empty() || !rest.empty() || period.empty()) throw Error(expected);
  const Millis period_ms = parse_duration(period.find_first_of(kDigits) == std::string::npos ? "1" + period : period);
  if (count.digits == 0 || period_ms == 0) throw Error("a rate must be above 0; `tarry pause` stops release");
  return static_cast<double>(count.digits) * 1000 / static_cast<double>(count.divisor) / static_cast<double>(period_ms);
}

std::int64_t parse_count(std::string_view text) {
  text = trim(text);
  std::int64_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end() || count < 0) throw Error("expected a whole number, in digits alone");
  return count;
}

bool parse_bool(std::string_view text) {
  const std::string word = lower(trim(text));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  throw Error("expected true or false");
}

}  // namespace tarry::config
