#include "daemon/text.hpp"

#include <fmt/chrono.h>

#include <boost/locale/utf.hpp>
#include <charconv>
#include <chrono>

namespace tarry {
namespace {

// Takes a time's fields from the front of its text. After a mismatch, ok() stays false.
class TimeText {
 public:
  explicit TimeText(std::string_view text) : rest_(text) {}

  int digits(std::size_t count, int most) {
    unsigned value = 0;
    const std::string_view text = rest_.substr(0, count);
    ok_ = ok_ && text.size() == count && std::from_chars(text.begin(), text.end(), value).ptr == text.end();
    rest_.remove_prefix(text.size());
    ok_ = ok_ && static_cast<int>(value) <= most;
    return static_cast<int>(value);
  }
  bool skip(std::string_view one_of) {
    const bool found = !rest_.empty() && one_of.find(rest_.front()) != std::string_view::npos;
    if (found) rest_.remove_prefix(1);
    return found;
  }
  TimeText& expect(std::string_view one_of) {
    ok_ = skip(one_of) && ok_;
    return *this;
  }
  Millis fraction_ms() {
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    rest_.remove_prefix(digits.size());
    ok_ = ok_ && !digits.empty();
    Millis ms = 0;
    for (std::size_t i = 0; i < 3; ++i) ms = ms * 10 + (i < digits.size() ? digits[i] - '0' : 0);
    return ms + (digits.find_first_not_of('0', 3) == std::string_view::npos ? 0 : 1);
  }
  int offset_minutes() {
    if (skip("Zz")) return 0;
    const int sign = rest_.starts_with('-') ? -1 : 1;
    const int hours = expect("+-").digits(2, 23);
    skip(":");
    return sign * (hours * 60 + digits(2, 59));
  }
  bool ok() const { return ok_ && rest_.empty(); }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace

std::string printable(std::string_view bytes) {
  namespace utf = boost::locale::utf;
  std::string out;
  for (auto at = bytes.begin(); at != bytes.end();) {
    auto end = at;
    const utf::code_point code = utf::utf_traits<char>::decode(end, bytes.end());
    if (utf::is_valid_codepoint(code) && code >= 0x20 && (code < 0x7F || code > 0x9F)) {
      out.append(at, end);
      at = end;
    } else {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(*at++));
    }
  }
  return out;
}

std::string format_rfc3339(Millis time) {
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(static_cast<std::time_t>(time / 1000)), time % 1000);
}

std::optional<Millis> parse_rfc3339(std::string_view text) {
  using namespace std::chrono;
  TimeText in(text);
  const year years(in.digits(4, 9999));
  const int month_number = in.expect("-").digits(2, 12);
  const year_month_day date = years / month_number / in.expect("-").digits(2, 31);
  milliseconds time = hours(in.expect("Tt ").digits(2, 23));
  time += minutes(in.expect(":").digits(2, 59));
  time += seconds(in.expect(":").digits(2, 60));
  if (in.skip(".")) time += milliseconds(in.fraction_ms());
  time -= minutes(in.offset_minutes());
  if (!in.ok() || !date.ok()) return std::nullopt;
  return (sys_days(date).time_since_epoch() + time).count();
}

}  // namespace tarry
