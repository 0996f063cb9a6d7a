#include "daemon/http/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <cstring>

#include "proto/content.hpp"
#include "proto/table.hpp"

namespace tarry::http {
namespace {

// As `tarry show` prints it. Tables, arrays and void equal no text.
bool equals(const proto::Value& value, std::string_view text) {
  if (const auto bytes = value.text()) return *bytes == text;
  if (const auto integer = value.integer()) return std::to_string(*integer) == text;
  if (const auto real = value.real()) return fmt::to_string(*real) == text;
  if (value.tag == 'T') return std::to_string(proto::Reader(value.bytes).u64()) == text;
  return value.tag == 't' && text == (value.bytes[0] ? "true" : "false");
}

}  // namespace

std::string_view state_of(const store::Message& message) {
  if (message.in_flight) return "in_flight";
  if (message.parked) return "parked";
  return message.failures.attempts > 0 ? "retrying" : "pending";
}

store::Id parse_id(std::string_view text) {
  const auto id = store::Id::parse(text);
  if (!id) throw BadRequest(fmt::format("an id is {} hexadecimal digits", 2 * store::Id::kBytes));
  return *id;
}

Selection::Selection(Params& params, Millis now) : began_(now) {
  if (const auto cursor = params.nonempty("cursor")) read_cursor(*cursor);
  if (const auto id = params.nonempty("id")) query_.id = parse_id(*id);
  query_.vhost = params.nonempty("vhost");
  query_.exchange = params.text("exchange");  // empty: the default exchange
  query_.key = params.nonempty("key");
  routing_key_ = params.text("routing_key");
  message_id_ = params.nonempty("message_id");
  body_contains_ = params.nonempty("body_contains");
  query_.bodies = body_contains_.has_value();
  for (const std::string& header : params.all("header")) {
    const std::size_t sign = header.find('=');
    if (sign == 0 || sign == std::string::npos) throw BadRequest("header must be NAME=VALUE");
    headers_.emplace_back(header.substr(0, sign), header.substr(sign + 1));
  }
  const auto before = params.time("due_before", began_), after = params.time("due_after", began_);
  query_.due_before = before.value_or(store::kNever);
  if (after) next_ = std::max(*next_, {*after, {}});
  if (const auto state = params.nonempty("state")) read_state(*state, now);
  filtered_ = query_.id || query_.vhost || query_.exchange || query_.key || query_.parked || before || after || scans();
}

void Selection::read_state(const std::string& state, Millis now) {
  if (state != "pending" && state != "retrying" && state != "in_flight" && state != "parked")
    throw BadRequest("state must be pending, retrying, in_flight or parked");
  query_.parked = state == "parked";
  if (state != "parked") state_ = state;
  // What is not yet due cannot be in flight, and is most of a store.
  if (state == "in_flight") query_.due_before = std::min(query_.due_before, now + 60'000);
}

bool Selection::scans() const { return routing_key_ || state_ || message_id_ || body_contains_ || !headers_.empty(); }

store::Query Selection::next_query(std::size_t limit) const {
  store::Query query = query_;
  query.from = *next_;
  query.limit = limit;
  return query;
}

bool Selection::matches(const store::Message& message) const {
  if (state_ && *state_ != state_of(message)) return false;
  if (routing_key_ && (message.damaged || *routing_key_ != message.routing_key)) return false;
  if ((message_id_ || !headers_.empty()) && !properties_match(message)) return false;
  // Unlike std::string::find, memmem is linear whatever the input.
  return !body_contains_ ||
         memmem(message.body.data(), message.body.size(), body_contains_->data(), body_contains_->size());
}

bool Selection::properties_match(const store::Message& message) const try {
  const proto::Properties properties(message.properties);
  if (message_id_ && properties.get(proto::Property::kMessageId) != *message_id_) return false;
  return std::ranges::all_of(headers_, [&](const auto& header) {
    const auto value = proto::find_field(properties.headers(), header.first);
    return value && equals(*value, header.second);
  });
} catch (const proto::Malformed&) {
  return false;
}

// Not Id::bytes(): a position that follows an id may not fit in those.
std::string Selection::cursor() const {
  std::string bytes;
  const store::Id& id = next_->id;
  proto::Writer(bytes).i64(began_).i64(next_->due).i64(id.stamp_ns).u64(id.origin).i64(id.first_due);
  return boost::algorithm::hex_lower(bytes);
}

void Selection::read_cursor(std::string_view cursor) try {
  const std::string bytes = boost::algorithm::unhex(std::string(cursor));
  proto::Reader reader(bytes);
  began_ = reader.i64();
  next_ = {reader.i64(), {reader.i64(), reader.u64(), reader.i64()}};
  const auto is_time = [](Millis time) { return time >= 0 && time <= store::kLatestDue + 1; };
  if (!reader.done() || !is_time(began_) || !is_time(next_->due) || !is_time(next_->id.first_due))
    throw proto::Malformed("out of range");
} catch (const std::exception&) {
  throw BadRequest("cursor is not one that tarry gave");
}

}  // namespace tarry::http
