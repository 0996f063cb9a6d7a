#include "daemon/migrate/plugin_message.hpp"

#include <algorithm>
#include <set>

#include "daemon/http/json.hpp"
#include "daemon/intake/forwards.hpp"
#include "daemon/text.hpp"

namespace tarry::migrate {
namespace {

using proto::Bytes;

Millis delay_in(Bytes properties) try {
  return intake::Headers(proto::Properties(properties).headers()).delay_ms().value_or(0);
} catch (const intake::BadHeader&) {
  return 0;
}

std::set<Bytes> keys_in(const std::optional<proto::Value>& header) {
  std::set<Bytes> keys;
  for (proto::Reader reader(header && header->tag == 'A' ? header->bytes : ""); !reader.done();)
    if (const proto::Value key = proto::read_value(reader); key.tag == 'S') keys.insert(key.bytes);
  return keys;
}

// The broker has moved CC and BCC into a list of routing keys, and removed BCC. This puts them back, so that a publish
// with the first key is routed by just that list. A dead letter can have a CC that no longer counts, and loses it.
std::string with_copies(Bytes encoded, Bytes first, const std::set<Bytes>& all) {
  proto::Properties properties(encoded);
  const intake::Headers headers(properties.headers());
  if (all.size() == 1 && !headers.cc && !headers.bcc) return std::string(encoded);
  std::set<Bytes> shown = keys_in(headers.cc);
  const bool keep_cc = headers.cc && headers.cc->tag == 'A' && std::ranges::includes(all, shown);
  if (!keep_cc) shown.clear();

  std::string table, hidden;
  for (proto::Reader reader(properties.headers()); !reader.done();)
    if (const auto field = proto::read_field(reader); field.name != "BCC" && (field.name != "CC" || keep_cc))
      table += field.whole;
  for (const Bytes key : all)
    if (key != first && !shown.contains(key)) proto::Writer(hidden).u8('S').long_text(key);
  if (!hidden.empty()) proto::Writer(table).short_text("BCC").u8('A').long_text(hidden);
  properties.set(proto::Property::kHeaders, table);
  return properties.encoded();
}

}  // namespace

// The plugin rounds its clock down, so a millisecond is added.
PluginMessage::PluginMessage(proto::Reader record)
    : number(record.u32()),
      due(record.i64() + 1),
      turn(record.u32()),
      unique(record.take(16)),
      vhost(record.long_text()),
      exchange(record.long_text()),
      problem(record.long_text()) {
  if (!problem.empty()) return;
  routing_keys = record.long_text();
  properties = record.long_text();
  body = record.long_text();
}

// The stamp has the second of the publish. Its milliseconds keep the order of ties, and 44 bits are from `unique`.
store::Id PluginMessage::id() const {
  const Millis delay_ms = delay_in(properties);
  const Millis stamp_ms = std::max<Millis>(due - delay_ms, 0) / 1000 * 1000 + std::min(turn, 999U);
  proto::Reader bits(unique);
  const auto nanoseconds = static_cast<std::int64_t>(bits.u64() % 1'000'000);
  const std::uint64_t origin = std::uint64_t{bits.u32() >> 8} << store::Id::kMarkBits;
  return {stamp_ms * 1'000'000 + nanoseconds, origin | intake::mark_of(delay_ms, true), due};
}

bool PluginMessage::has_user_id() const {
  return proto::Properties(properties).get(proto::Property::kUserId).has_value();
}

std::string PluginMessage::import_line(Millis shift_ms) const {
  proto::Reader keys(routing_keys);
  const Bytes first = keys.done() ? "" : keys.long_text();
  std::set<Bytes> all{first};
  while (!keys.done()) all.insert(keys.long_text());

  boost::json::object line{{"id", id().text()}, {"due", format_rfc3339(due + shift_ms)}, {"from_plugin", true}};
  http::put_exact(line, "vhost", vhost);
  http::put_exact(line, "exchange", exchange);
  http::put_exact(line, "routing_key", first);
  line["properties_base64"] = http::to_base64(with_copies(properties, first, all));
  line["body_base64"] = http::to_base64(body);
  return http::json_line(line);
}

}  // namespace tarry::migrate
