// Field tables as RabbitMQ reads them. A table is passed around as its bytes, without the leading size.
#pragma once

#include <optional>

#include "proto/bytes.hpp"

namespace tarry::proto {

inline constexpr int kMaxTableDepth = 64;

struct Value {
  char tag;
  Bytes bytes;  // for S, x, A and F: without the leading size

  bool is_void() const { return tag == 'V'; }
  std::optional<std::int64_t> integer() const;  // of any width
  std::optional<double> real() const;           // a float, double or decimal
  std::optional<Bytes> text() const;            // a string or byte array
};

struct Field {
  Bytes name;
  Value value;
  Bytes whole;  // as on the wire
};

// Both throw Malformed for an unknown tag or a value that is cut short.
Value read_value(Reader& reader);
Field read_field(Reader& reader);

// Of duplicate names the first counts.
std::optional<Value> find_field(Bytes table, Bytes name);

// Throws Malformed unless the broker can read the table, at every depth.
void check_table(Bytes table);

void write_text_field(Writer& writer, Bytes name, Bytes text);
void write_flag_field(Writer& writer, Bytes name, bool flag);
// Signed, in 32 bits when it fits: some clients misread a negative 64-bit field.
void write_integer_field(Writer& writer, Bytes name, std::int64_t value);

}  // namespace tarry::proto
