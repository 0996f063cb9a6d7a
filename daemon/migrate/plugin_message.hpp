// A message that waits in the plugin, and the line that imports it.
#pragma once

#include "proto/bytes.hpp"
#include "store/id.hpp"

namespace tarry::migrate {

// Views of a record `m` of plugin_program.hpp.
struct PluginMessage {
  explicit PluginMessage(proto::Reader record);

  // The same at every run, so that the store takes the message once. The rest throw proto::Malformed.
  store::Id id() const;
  bool has_user_id() const;
  // `shift_ms` turns a time by the broker's clock into one by the store's.
  std::string import_line(Millis shift_ms) const;

  std::uint32_t number;  // in its page
  Millis due;            // by the broker's clock
  std::uint32_t turn;    // among those of its exchange that are due in the same millisecond
  proto::Bytes unique;   // 16 bytes that no other message has
  proto::Bytes vhost, exchange;
  proto::Bytes problem;  // why the broker did not send the rest, or empty
  proto::Bytes routing_keys, properties, body;
};

}  // namespace tarry::migrate
