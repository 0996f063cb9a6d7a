#include "daemon/http/importer.hpp"

#include <xxhash.h>

#include <algorithm>

#include "daemon/http/json.hpp"
#include "daemon/intake/forwards.hpp"
#include "daemon/text.hpp"

namespace tarry::http {
namespace {

using store::Outcome;

constexpr std::size_t kMaxProblemsListed = 100;

std::uint64_t digest_of(const store::Message& message) {
  auto digest = static_cast<std::uint64_t>(message.due);
  for (const std::string* part : {&message.routing_key, &message.properties, &message.body})
    digest = XXH3_64bits_withSeed(part->data(), part->size(), digest);
  return digest;
}

// Whether a stored message that the query finds passes the test.
bool has_any(store::Store& store, store::Query query, const std::function<bool(const store::Message&)>& test) {
  for (std::optional<store::Position> from = query.from; from;) {
    query.from = *from;
    const store::Page page = store.scan(query);
    if (std::ranges::any_of(page.messages, test)) return true;
    from = page.next;
  }
  return false;
}

}  // namespace

void Importer::read(std::int64_t number, std::string_view text) {
  try {
    text = twins_.tell_apart(text);
    auto line = read_line(text, settings_.max_message_size, now_);
    if (!line) return;
    if (!line->has_id || line->from_plugin) treat_as_publish(*line);
    store::Message& message = line->message;
    Stub stub{.number = number,
              .known_by_text = !line->has_id && message.key.empty(),
              .overdue = message.due <= now_ && !message.parked};
    if (!line->has_id && !stub.known_by_text) stub.digest = digest_of(message);
    if (stub.known_by_text) message.key = key_for_line(text);
    stub.by_name = {.vhost = message.lane->vhost, .exchange = message.lane->exchange, .key = message.key};
    bytes_ += message.footprint();
    changes_.push_back({line->has_id ? store::Change::Kind::kRestore : store::Change::Kind::kKeep, std::move(message)});
    stubs_.push_back(std::move(stub));
  } catch (const BadLine& error) {
    refuse(number, error.what());
  }
  if (changes_.size() >= pace_.size() || bytes_ >= store::kPageBytes) commit();
}

bool Importer::is_delayed(const store::Lane& lane) {
  if (!delayed_) {
    store::ExchangeNews news;
    api_.bridge.on_store([&](store::Store& store) { news = store.sync_exchanges({}, 0); });
    delayed_.emplace();
    for (const store::DelayedExchange& exchange : news.changed)
      if (exchange.until > now_) delayed_->emplace(exchange.vhost, exchange.name);
  }
  return delayed_->contains({lane.vhost, lane.exchange});
}

// A message that tarry has not held before gets the mark and the route that a publish would.
void Importer::treat_as_publish(Line& line) {
  store::Message& message = line.message;
  const store::Lane& lane = *message.lane;
  const bool delayed = line.from_plugin || is_delayed(lane);
  if (line.delay_ms > 0) message.id_mark = intake::mark_of(line.delay_ms, delayed);
  const config::Route* route = router_.find(lane.vhost, lane.exchange, message.routing_key, delayed);
  if (!route || !route->hold) route = &settings_.no_route;
  if (message.policy || !lane.route.empty()) return;
  message.lane = std::make_shared<store::Lane>(store::Lane{lane.vhost, lane.exchange, route->name});
  message.policy = route->policy;
  proto::Properties properties(message.properties);
  if (message.rules().to == store::Target{} || properties.headers().empty()) return;
  const std::string table = intake::released_headers(properties.headers(), {.drop_copies = true});
  properties.set(proto::Property::kHeaders, table);
  message.properties = properties.encoded();
}

void Importer::commit() {
  if (changes_.empty()) return;
  if (!dry_run_ && api_.current_health().disk_low) throw Refusal(507, "free disk space is below min_free_disk");
  std::vector<Outcome> outcomes;
  api_.bridge.on_store(pace_, [&](store::Store& store) {
    if (!dry_run_) outcomes = store.apply({}, changes_);
    for (std::size_t i = 0; i < stubs_.size(); ++i) {
      const Stub& stub = stubs_[i];
      if (dry_run_) outcomes.push_back(foresee(store, changes_[i], stub));
      if (outcomes[i] != Outcome::kDropped) continue;
      store::Query query = stub.by_name;
      query.bodies = true;
      const auto is_same = [&](const store::Message& stored) { return digest_of(stored) == stub.digest; };
      if (stub.known_by_text || (stub.digest && has_any(store, query, is_same))) outcomes[i] = Outcome::kAlreadyStored;
    }
  });
  for (std::size_t i = 0; i < stubs_.size(); ++i) count(stubs_[i], outcomes[i]);
  changes_.clear();
  stubs_.clear();
  bytes_ = 0;
}

// What Store::apply would say.
Outcome Importer::foresee(store::Store& store, const store::Change& change, const Stub& stub) {
  const store::Message& message = change.message;
  if (change.kind == store::Change::Kind::kRestore) {
    const store::Query by_id{.id = message.id, .vhost = stub.by_name.vhost, .exchange = stub.by_name.exchange};
    if (!foreseen_.emplace(message.id.text(), 0).second || !store.scan(by_id).messages.empty())
      return Outcome::kAlreadyStored;
  }
  if (message.key.empty()) return Outcome::kStored;
  const auto holds_key = [&](const store::Message& stored) {
    return !stored.in_flight && stored.key_scope() == message.key_scope();
  };
  if (has_any(store, stub.by_name, holds_key)) return Outcome::kDropped;
  const auto [earlier, is_new] = foreseen_.emplace(message.key_scope() + '\0' + message.key, stub.digest);
  if (is_new) return Outcome::kStored;
  return stub.digest && earlier->second == stub.digest ? Outcome::kAlreadyStored : Outcome::kDropped;
}

void Importer::count(const Stub& stub, Outcome outcome) {
  if (outcome == Outcome::kDropped) return refuse(stub.number, "another stored message has its key");
  ++(outcome == Outcome::kAlreadyStored ? already_stored_ : imported_);
  if (outcome != Outcome::kAlreadyStored && stub.overdue) ++already_due_;
}

void Importer::refuse(std::int64_t number, std::string error) {
  ++refused_;
  if (problems_.size() < kMaxProblemsListed) problems_.emplace(number, std::move(error));
}

json::object Importer::answer() const {
  json::array problems;
  for (const auto& [number, error] : problems_) problems.push_back(json::object{{"line", number}, {"error", error}});
  return {{"imported", imported_},           {"already_stored", already_stored_},
          {"already_due", already_due_},     {"refused", refused_},
          {"problems", std::move(problems)}, {"dry_run", dry_run_},
          {"now", format_rfc3339(now_)},     {"max_bytes", max_line_bytes(settings_.max_message_size)}};
}

}  // namespace tarry::http
