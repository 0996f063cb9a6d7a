#include "daemon/intake/headers.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "daemon/text.hpp"

namespace tarry::intake {
namespace {

using proto::Bytes;
using proto::Value;

// As milliseconds this is 1973; as seconds, the year 5138.
constexpr Millis kLeastUnixMs = 100'000'000'000;

[[noreturn]] void refuse(Bytes name, const Value& value, Bytes advice) {
  std::string shown = std::string("a field of type '") + value.tag + "'";
  if (const auto text = value.text()) shown = "\"" + printable(text->substr(0, 40)) + "\"";
  if (const auto number = value.integer()) shown = std::to_string(*number);
  throw BadHeader("header " + std::string(name) + " is " + shown + ": " + std::string(advice));
}

Bytes trimmed(Bytes text) {
  constexpr Bytes kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::optional<double> number_in(Bytes text) {
  text = trimmed(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// Rounded away from zero, so that it is never early and keeps its sign.
std::optional<Millis> whole_number(const Value& value) {
  if (const auto integer = value.integer()) return std::clamp(*integer, -kHugeMs, kHugeMs);
  const auto real = value.text() ? number_in(*value.text()) : value.real();
  if (!real || !std::isfinite(*real)) return std::nullopt;
  const double size = std::min(std::ceil(std::abs(*real)), static_cast<double>(kHugeMs));
  return static_cast<Millis>(std::copysign(size, *real));
}

std::string key_in(Bytes name, const Value& value) {
  if (const auto integer = value.integer()) return std::to_string(*integer);
  const auto text = value.text();
  if (!text || text->empty() || text->size() > proto::kMaxShortText)
    refuse(name, value, "a key is text of 1 to 255 bytes, or an integer");
  return std::string(*text);
}

// No narrower than the publisher's field, since some clients read one width as signed and another as unsigned.
void write_delay(proto::Writer& writer, const Value& published, Millis delay_ms) {
  if (published.text())
    writer.short_text(kDelay).number(published.tag).long_text(std::to_string(delay_ms));
  else if (published.tag == 'd')
    writer.short_text(kDelay).u8('d').u64(std::bit_cast<std::uint64_t>(static_cast<double>(delay_ms)));
  else if (published.bytes.size() == sizeof(Millis))
    writer.short_text(kDelay).u8('l').i64(delay_ms);
  else
    proto::write_integer_field(writer, kDelay, delay_ms);
}

bool is_set(const std::optional<Value>& value) { return value && !value->is_void(); }

}  // namespace

Headers::Headers(Bytes table) {
  static constexpr std::pair<Bytes, std::optional<Value> Headers::*> kMembers[] = {
      {kDelay, &Headers::delay},     {kDeliverAt, &Headers::deliver_at},
      {kKey, &Headers::key},         {kMode, &Headers::mode},
      {kCancel, &Headers::cancel},   {kId, &Headers::id},
      {kAttempt, &Headers::attempt}, {"CC", &Headers::cc},
      {"BCC", &Headers::bcc}};
  for (proto::Reader reader(table); !reader.done();) {
    const proto::Field field = proto::read_field(reader);
    for (const auto& [name, member] : kMembers)
      if (field.name == name && !(this->*member)) this->*member = field.value;
  }
}

std::optional<Millis> Headers::delay_ms() const {
  if (!is_set(delay)) return std::nullopt;
  const auto ms = whole_number(*delay);
  if (!ms) refuse(kDelay, *delay, "it must be a number of milliseconds");
  return *ms < 0 ? std::nullopt : ms;
}

std::optional<Millis> Headers::past_delay_ms() const {
  const auto ms = is_set(delay) ? whole_number(*delay) : std::nullopt;
  return ms && *ms < 0 ? std::optional(-*ms) : std::nullopt;
}

std::optional<Millis> Headers::deliver_at_ms() const {
  if (!is_set(deliver_at)) return std::nullopt;
  if (deliver_at->tag == 'T')
    return static_cast<Millis>(std::min<std::uint64_t>(proto::Reader(deliver_at->bytes).u64(), kHugeMs / 1000)) * 1000;
  if (const auto ms = whole_number(*deliver_at)) {
    if (*ms < kLeastUnixMs) refuse(kDeliverAt, *deliver_at, "that is ambiguous: give Unix milliseconds, not seconds");
    return ms;
  }
  const std::string text(trimmed(deliver_at->text().value_or("")));
  if (const auto time = parse_rfc3339(text)) return time;
  refuse(kDeliverAt, *deliver_at,
         parse_rfc3339(text + "Z") ? "that is ambiguous: add an offset, such as Z or +01:00"
                                   : "it must be Unix milliseconds, a timestamp, or RFC 3339 text with an offset");
}

std::string Headers::key_text() const { return is_set(key) ? key_in(kKey, *key) : ""; }

// A void one is refused: delivering what was meant as a cancel would be worse.
std::string Headers::cancel_text() const { return cancel ? key_in(kCancel, *cancel) : ""; }

bool Headers::keeps() const {
  if (!is_set(mode) || mode->text() == "replace") return false;
  if (mode->text() != "keep") refuse(kMode, *mode, "it must be replace or keep");
  return true;
}

std::int64_t Headers::attempts() const {
  const auto count = is_set(attempt) ? whole_number(*attempt) : 0;
  if (!count || *count < 0) refuse(kAttempt, *attempt, "it must be a count");
  return *count;
}

std::string released_headers(Bytes table, const Rewrite& rewrite) {
  std::string out;
  proto::Writer writer(out);
  bool delay_seen = false;
  for (proto::Reader reader(table); !reader.done();) {
    const auto [name, value, whole] = proto::read_field(reader);
    if (name == kDelay) {
      if (std::exchange(delay_seen, true)) continue;
      rewrite.negated_delay ? write_delay(writer, value, *rewrite.negated_delay) : void(writer.raw(whole));
      continue;
    }
    const bool dropped = name == kDeliverAt || name == kKey || name == kMode || name == kId ||
                         (name == kAttempt && rewrite.attempt) ||
                         ((name == "CC" || name == "BCC") && rewrite.drop_copies);
    if (!dropped) writer.raw(whole);
  }
  if (rewrite.attempt) proto::write_integer_field(writer, kAttempt, *rewrite.attempt);
  return out;
}

}  // namespace tarry::intake
