#include "store/sqlite/calendar.hpp"

#include "proto/bytes.hpp"

namespace tarry::store::sqlite {
namespace {

// A row lists the minutes that have messages: a byte for the minute, then the count.
void each_minute(std::string_view row, const auto& visit) {
  for (proto::Reader reader(row); reader.rest().size() >= 5;) {
    const std::size_t minute = reader.u8() % 60U;
    visit(minute, reader.number<std::int32_t>());
  }
}

}  // namespace

void Calendar::save() {
  for (auto& [hour, minutes] : unsaved_) {
    Hour& counts = minutes;
    if (Rows rows = database_.query("SELECT minutes FROM calendar WHERE hour = ?", hour); rows.next())
      each_minute(rows.blob(0), [&](std::size_t minute, std::int32_t count) { counts[minute] += count; });
    std::string row;
    for (std::size_t minute = 0; minute < counts.size(); ++minute)
      if (counts[minute] > 0) proto::Writer(row).u8(static_cast<std::uint8_t>(minute)).number(counts[minute]);
    if (row.empty())
      database_.run("DELETE FROM calendar WHERE hour = ?", hour);
    else
      database_.run("REPLACE INTO calendar VALUES(?, ?)", hour, row);
  }
  unsaved_.clear();
}

std::map<Millis, std::int64_t> Calendar::read(Millis from, Millis to) {
  std::map<Millis, std::int64_t> counts;
  Rows rows =
      database_.query("SELECT hour, minutes FROM calendar WHERE hour BETWEEN ? AND ?", from / kHour, to / kHour);
  while (rows.next())
    each_minute(rows.blob(1), [&](std::size_t minute, std::int32_t count) {
      const Millis start = rows.number(0) * kHour + static_cast<Millis>(minute) * kMinute;
      if (start >= from && start < to) counts.emplace_hint(counts.end(), start, count);
    });
  return counts;
}

}  // namespace tarry::store::sqlite
