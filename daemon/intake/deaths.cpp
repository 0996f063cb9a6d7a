#include "daemon/intake/deaths.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "proto/content.hpp"
#include "proto/table.hpp"

namespace tarry::intake {
namespace {

using proto::Bytes;
using proto::Property;

constexpr Bytes kDeaths = "x-death", kEarlierDeaths = "x-delay-deaths";
// Marks a death that tarry has counted, which a consumer may send again with the message.
constexpr Bytes kCounted = "x-delay-counted";

Bytes bytes_of(Bytes table, Bytes name) { return proto::find_field(table, name).value_or(proto::Value{'V'}).bytes; }

std::string fields_except(Bytes table, const auto& is_dropped) {
  std::string kept;
  for (proto::Reader reader(table); !reader.done();)
    if (const proto::Field field = proto::read_field(reader); !is_dropped(field.name)) kept += field.whole;
  return kept;
}

void add_array(std::string& table, Bytes name, Bytes items) {
  if (!items.empty()) proto::Writer(table).short_text(name).u8('A').long_text(items);
}

void set_headers(Received& message, proto::Properties properties, Bytes headers) {
  properties.set(Property::kHeaders, headers);
  message.properties = properties.encoded();
}

void undo_expiry(Received& message, Bytes inlet) {
  proto::Properties properties(message.properties);
  proto::Reader deaths(bytes_of(properties.headers(), kDeaths));
  const Bytes death = proto::read_value(deaths).bytes;
  if (bytes_of(death, "queue") != inlet) return;
  proto::Reader keys(bytes_of(death, "routing-keys"));
  const Bytes key = proto::read_value(keys).bytes.substr(0, proto::kMaxShortText);
  const bool was_first = bytes_of(properties.headers(), "x-first-death-queue") == inlet;
  std::string headers = fields_except(properties.headers(), [&](Bytes name) {
    return name == kDeaths || name.starts_with("x-last-death-") || (was_first && name.starts_with("x-first-death-"));
  });
  add_array(headers, kDeaths, deaths.rest());
  add_array(headers, "CC", keys.rest());
  if (const Bytes expiration = bytes_of(death, "original-expiration"); !expiration.empty())
    properties.set(Property::kExpiration, expiration);
  properties.set(Property::kHeaders, headers);
  message = {std::string(bytes_of(death, "exchange")), std::string(key), properties.encoded(), true};
}

// One entry of x-death: the deaths in one queue for one reason.
struct Death {
  Bytes table;

  std::pair<Bytes, Bytes> place() const { return {bytes_of(table, "queue"), bytes_of(table, "reason")}; }
  std::int64_t count() const {
    const auto count = proto::find_field(table, "count");
    return std::clamp<std::int64_t>(count ? count->integer().value_or(1) : 1, 1, INT32_MAX);
  }
  // RabbitMQ 3 adds to the entry that it finds, which keeps its time.
  bool includes(const Death& earlier) const {
    return proto::find_field(table, kCounted) ||
           (count() > earlier.count() && bytes_of(table, "time") == bytes_of(earlier.table, "time"));
  }
  void write(std::string& items, std::int64_t total) const {
    std::string fields = fields_except(table, [](Bytes name) { return name == "count" || name == kCounted; });
    proto::Writer writer(fields);
    proto::write_flag_field(writer.short_text("count").u8('l').i64(total), kCounted, true);
    proto::Writer(items).u8('F').long_text(fields);
  }
};

std::vector<Death> deaths_in(Bytes headers, Bytes name) {
  std::vector<Death> deaths;
  for (proto::Reader reader(bytes_of(headers, name)); !reader.done();)
    deaths.push_back({proto::read_value(reader).bytes});
  return deaths;
}

}  // namespace

void undo_wait(Received& message, Bytes inlet, bool redelivered) try {
  if (redelivered) {
    const proto::Properties properties(message.properties);
    set_headers(message, properties,
                fields_except(properties.headers(), [](Bytes name) { return name == "x-delivery-count"; }));
  }
  if (message.routing_key == kExpiredKey) undo_expiry(message, inlet);
} catch (const proto::Malformed&) {
  return;
}

void keep_counting_deaths(Received& message) try {
  const proto::Properties properties(message.properties);
  const std::vector<Death> latest = deaths_in(properties.headers(), kDeaths);
  if (latest.empty()) return;
  const std::vector<Death> earlier = deaths_in(properties.headers(), kEarlierDeaths);
  std::map<std::pair<Bytes, Bytes>, Death> unmatched;
  for (const Death& death : earlier) unmatched.emplace(death.place(), death);

  std::string items;
  for (const Death& death : latest) {
    const auto before = unmatched.extract(death.place());
    if (before && !death.includes(before.mapped()))
      before.mapped().write(items, before.mapped().count() + death.count());
    else
      death.write(items, death.count());
  }
  for (const Death& death : earlier)
    if (unmatched.erase(death.place()) > 0) death.write(items, death.count());
  std::string headers =
      fields_except(properties.headers(), [](Bytes name) { return name == kDeaths || name == kEarlierDeaths; });
  add_array(headers, kDeaths, items);
  add_array(headers, kEarlierDeaths, items);
  set_headers(message, properties, headers);
} catch (const proto::Malformed&) {
  return;
}

}  // namespace tarry::intake
