#include "store/sqlite/entry.hpp"

#include "store/sqlite/database.hpp"

namespace tarry::store::sqlite {
namespace {

constexpr std::uint8_t kHasBodyRow = 1, kHasKey = 2, kHasFailures = 4;
constexpr std::size_t kSealBytes = 8;

}  // namespace

std::int64_t Name::of_key_alone(std::string_view key) { return static_cast<std::int64_t>(hash_of(key)); }

Name Name::of_key(const Message& message) {
  std::string scoped;
  proto::Writer(scoped).short_text(message.key).raw(message.key_scope());
  return {of_key_alone(message.key), static_cast<std::int64_t>(hash_of(scoped) | 1U)};
}

void write_position(proto::Writer& writer, const Position& position) {
  writer.i64(position.due).i64(position.id.stamp_ns).u64(position.id.origin).i64(position.id.first_due);
}

Position read_position(proto::Reader& reader) { return {reader.i64(), {reader.i64(), reader.u64(), reader.i64()}}; }

void Slot::write(proto::Writer& writer) const {
  write_position(writer, position);
  writer.u32(body_size).u32(record_size);
  writer.u8((body_row ? kHasBodyRow : 0) | (has_key() ? kHasKey : 0) | (failures ? kHasFailures : 0));
  if (body_row) writer.i64(body_row);
  if (has_key()) writer.i64(key.name).i64(key.scope);
  if (failures) write_failures(writer, *failures);
}

Slot Slot::read(proto::Reader& reader) {
  Slot slot{read_position(reader), reader.u32(), reader.u32()};
  const unsigned flags = reader.u8();
  if (flags & kHasBodyRow) slot.body_row = reader.i64();
  if (flags & kHasKey) slot.key = {reader.i64(), reader.i64()};
  if (flags & kHasFailures) slot.failures = std::make_shared<Failures>(read_failures(reader));
  return slot;
}

void seal(std::string& bytes) { proto::Writer(bytes).u64(hash_of(bytes)); }

proto::Reader unsealed(std::string_view bytes) {
  const std::string_view content = bytes.substr(0, bytes.size() - std::min(bytes.size(), kSealBytes));
  if (bytes.size() < kSealBytes || proto::Reader(bytes.substr(content.size())).u64() != hash_of(content))
    throw_corrupt("a list of messages fails its checksum");
  return proto::Reader(content);
}

}  // namespace tarry::store::sqlite
