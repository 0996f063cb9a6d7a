// A message's content as the bytes that stores keep: policy, key, routing key, properties and, unless it is kept
// apart, the body. Checksums cover all of it. Id, due time, lane and failures are not part of it.
#pragma once

#include "proto/bytes.hpp"
#include "store/message.hpp"

namespace tarry::store {

// Stable across versions and machines.
std::uint64_t hash_of(std::string_view bytes);

void write_record(std::string& out, const Message& message, bool with_body);

class Record {
 public:
  // Never throws: bytes that fail their checksum give a damaged record with nothing in it.
  explicit Record(std::string_view bytes);

  bool damaged() const { return damaged_; }
  std::string_view key() const { return key_; }
  // Fills in the message, but for a body that is kept apart.
  void read_into(Message& message, bool with_body) const;
  // Adds the body that was kept apart, or marks the message damaged.
  void attach_body(Message& message, std::string body) const;

 private:
  bool damaged_ = true;
  std::string_view key_, routing_key_, policy_, properties_, body_;
  std::uint64_t apart_body_hash_ = 0;
};

void write_failures(proto::Writer& writer, const Failures& failures);
Failures read_failures(proto::Reader& reader);

}  // namespace tarry::store
