#include "store/sqlite/block.hpp"

#include <algorithm>

namespace tarry::store::sqlite {
namespace {

// Positions as points on one line, so that a block within one millisecond has a length too.
using Point = __uint128_t;
constexpr int kStampBits = 63;
constexpr int kBitsPerLevel = 3;

Point point_of(const Position& position) {
  const auto due = static_cast<Point>(std::clamp<Millis>(position.due, 0, 2 * kLatestDue));
  return position.due < 0 ? 0 : due << kStampBits | static_cast<Point>(position.id.stamp_ns);
}

Point reach_of(std::int64_t level) { return Point{1} << (level * kBitsPerLevel); }

}  // namespace

Position Block::earliest_head(std::int64_t level, const Position& position) {
  const Point point = point_of(position);
  const Point head = point - std::min(point, reach_of(level));
  return {static_cast<Millis>(head >> kStampBits), {static_cast<std::int64_t>(head & ((Point{1} << kStampBits) - 1))}};
}

Block::Extent Block::extent() const {
  const Position& head = slots[static_cast<std::size_t>(std::countr_zero(live))].position;
  const Position& tail = slots[static_cast<std::size_t>(std::bit_width(live) - 1)].position;
  // Short blocks share a level, since each level in use costs a search. But an import's stamps can lie a nanosecond
  // apart, and a level that reached further would span thousands of its blocks.
  constexpr std::int64_t kLeastInOneMs = 3, kLeastAcrossMs = 22;
  std::int64_t level = head.due == tail.due ? kLeastInOneMs : kLeastAcrossMs;
  while (reach_of(level) < point_of(tail) - point_of(head)) ++level;
  return {level, head.due, head.id.stamp_ns, tail.due};
}

std::string_view Block::record_in(std::string_view records, std::size_t slot) const {
  std::size_t offset = 0;
  for (std::size_t i = 0; i < slot; ++i) offset += slots[i].record_size;
  return records.substr(std::min(offset, records.size()), slots[slot].record_size);
}

double Block::dead_share() const {
  std::size_t stored = 0, dead = 0;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    stored += slots[i].record_size;
    if (!has(i)) dead += slots[i].record_size;
  }
  return static_cast<double>(dead) / static_cast<double>(std::max<std::size_t>(stored, 1));
}

std::string Block::squeeze(std::string_view records) {
  std::string kept;
  for (std::size_t i = 0; i < slots.size(); ++i)
    if (has(i)) kept += record_in(records, i);
  for (std::size_t i = 0; i < slots.size(); ++i)
    if (!has(i)) slots[i] = {};
  return kept;
}

std::string Block::encode_slots() const {
  std::string bytes;
  bytes.reserve(slots.size() * 48);
  proto::Writer writer(bytes);
  writer.u64(live);
  for (std::size_t i = 0; i < slots.size(); ++i)
    if (has(i)) slots[i].write(writer);
  seal(bytes);
  return bytes;
}

void Block::decode_slots(std::string_view bytes) {
  proto::Reader reader = unsealed(bytes);
  const std::uint64_t written = reader.u64();
  live &= written;
  slots.resize(static_cast<std::size_t>(std::bit_width(written)));
  for (std::size_t i = 0; i < slots.size(); ++i)
    if (written >> i & 1U) slots[i] = Slot::read(reader);
}

}  // namespace tarry::store::sqlite
