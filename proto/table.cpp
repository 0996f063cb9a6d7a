#include "proto/table.hpp"

#include <bit>
#include <cmath>
#include <utility>

namespace tarry::proto {
namespace {

std::size_t value_size(char tag, Reader& reader) {
  const auto among = [tag](Bytes tags) { return tags.find(tag) != Bytes::npos; };
  if (among("lLdT")) return 8;
  if (among("SxAF")) return reader.u32();
  if (among("Iif")) return 4;
  if (among("su")) return 2;
  if (among("tbB")) return 1;
  if (tag == 'D') return 5;
  if (tag == 'V') return 0;
  throw Malformed("unknown field type " + std::to_string(static_cast<std::uint8_t>(tag)));
}

void check_value(const Value& value, int depth) {
  if (value.tag == 'F' || value.tag == 'A') {
    if (depth > kMaxTableDepth) throw Malformed("tables nest more than " + std::to_string(kMaxTableDepth) + " deep");
    for (Reader reader(value.bytes); !reader.done();)
      check_value(value.tag == 'F' ? read_field(reader).value : read_value(reader), depth + 1);
  } else if (const auto real = value.real(); real && !std::isfinite(*real)) {
    throw Malformed("a float is NaN or infinite");
  }
}

}  // namespace

std::optional<std::int64_t> Value::integer() const {
  Reader reader(bytes);
  switch (tag) {
    case 'b':
      return reader.number<std::int8_t>();
    case 'B':
      return reader.u8();
    case 's':
      return reader.number<std::int16_t>();
    case 'u':
      return reader.u16();
    case 'I':
      return reader.number<std::int32_t>();
    case 'i':
      return reader.u32();
    case 'l':
    case 'L':
      return reader.i64();
    default:
      return std::nullopt;
  }
}

std::optional<double> Value::real() const {
  Reader reader(bytes);
  if (tag == 'f') return std::bit_cast<float>(reader.u32());
  if (tag == 'd') return std::bit_cast<double>(reader.u64());
  if (tag != 'D') return std::nullopt;
  const int places = reader.u8();
  return reader.number<std::int32_t>() / std::pow(10.0, places);
}

std::optional<Bytes> Value::text() const { return tag == 'S' || tag == 'x' ? std::optional(bytes) : std::nullopt; }

Value read_value(Reader& reader) {
  const char tag = reader.number<char>();
  return {tag, reader.take(value_size(tag, reader))};
}

Field read_field(Reader& reader) {
  const Bytes start = reader.rest();
  const Bytes name = reader.short_text();
  const Value value = read_value(reader);
  return {name, value, reader.since(start)};
}

std::optional<Value> find_field(Bytes table, Bytes name) {
  for (Reader reader(table); !reader.done();)
    if (const Field field = read_field(reader); field.name == name) return field.value;
  return std::nullopt;
}

void check_table(Bytes table) { check_value({'F', table}, 1); }

void write_text_field(Writer& writer, Bytes name, Bytes text) { writer.short_text(name).u8('S').long_text(text); }

void write_flag_field(Writer& writer, Bytes name, bool flag) { writer.short_text(name).u8('t').u8(flag ? 1 : 0); }

void write_integer_field(Writer& writer, Bytes name, std::int64_t value) {
  writer.short_text(name);
  if (std::in_range<std::int32_t>(value))
    writer.u8('I').number(static_cast<std::int32_t>(value));
  else
    writer.u8('l').i64(value);
}

}  // namespace tarry::proto
