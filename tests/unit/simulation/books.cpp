#include "tests/unit/simulation/books.hpp"

#include <algorithm>

#include "proto/table.hpp"

namespace tarry::simulation {

using Kind = Publication::Kind;
using store::Outcome;
using store::Settlement;

Publication& Books::add(Publication publication, std::size_t padding) {
  publication.number = all_.size();
  publication.body = std::to_string(publication.number) + std::string(padding, '.') + publication.body;
  publication.not_before = (now_us_ + 999) / 1000 + publication.delay;
  return all_.emplace_back(std::move(publication));
}

Publication& Books::of(const std::string& body) {
  expect(!body.empty(), "unexpected: a probe was delivered");
  Publication& publication = at(std::stoul(body));
  expect(body == publication.body, "a body has changed", publication.number);
  return publication;
}

void Books::confirmed(std::size_t number, bool ok) {
  const Publication& publication = at(number);
  if (publication.kind == Kind::kPass)
    expect(publication.brokers_confirm == ok, "a confirm is not the broker's", number);
  else
    expect(publication.committed == ok, ok ? "confirmed before its commit" : "nacked, but stored", number);
}

std::vector<std::size_t> Books::numbers_of(std::span<const store::Change> changes) {
  std::vector<std::size_t> numbers;
  for (const store::Change& change : changes) {
    const std::string& routing_key = change.message.routing_key;
    expect(routing_key.starts_with("n."), "unexpected: a publish that the broker refuses was stored");
    numbers.push_back(std::stoul(routing_key.substr(2)));
  }
  return numbers;
}

void Books::committed(std::span<const Settlement> settlements, std::span<const std::size_t> numbers,
                      std::span<const Outcome> outcomes) {
  for (const Settlement& settlement : settlements) {
    Publication& publication = at(by_id_.at(settlement.id));
    expect(std::exchange(publication.in_flight, false), "settled twice", publication.number);
    publication.failed |= settlement.failures.attempts > 0;
    if (settlement.kind != Settlement::Kind::kRemove) continue;
    expect(publication.queued > 0, "lost: removed before the broker had it", publication.number);
    publication.stored = false;
  }
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    Publication& publication = at(numbers[i]);
    expect(publication.kind != Kind::kPass && publication.allowed, "unexpected: stored", numbers[i]);
    expect(!std::exchange(publication.committed, true), "stored twice", numbers[i]);
    expect(std::exchange(last_committed_[publication.channel], numbers[i]) <= numbers[i], "stored out of order",
           numbers[i]);
    expect(outcomes[i] == take_key(publication), "a key had the wrong effect", numbers[i]);
  }
}

Outcome Books::take_key(Publication& publication) {
  const std::string name = publication.exchange + " " + publication.key;
  const auto found = publication.key.empty() ? holders_.end() : holders_.find(name);
  Publication* holder = found != holders_.end() && at(found->second).stored ? &at(found->second) : nullptr;
  const bool taken = holder && !holder->in_flight;
  if (publication.kind == Kind::kKeep && taken) {
    publication.superseded = true;
    return Outcome::kDropped;
  }
  if (holder && publication.kind != Kind::kKeep) {
    holder->stored = false;
    holder->superseded = true;
  }
  if (publication.kind == Kind::kCancel) return taken ? Outcome::kCancelled : Outcome::kMissed;
  publication.stored = true;
  holders_[name] = publication.number;
  return taken ? Outcome::kReplaced : Outcome::kStored;
}

void Books::claimed(const store::Message& message, std::span<const Settlement> unsettled) {
  Publication& publication = of(message.body);
  const std::size_t number = publication.number;
  expect(publication.stored, "unexpected: claimed after its removal", number);
  expect(!std::exchange(publication.in_flight, true), "claimed twice", number);
  expect(publication.position.id == message.id, "its id has changed", number);
  publication.ahead.clear();
  for (const Publication& other : all_)
    if (other.stored && other.exchange == publication.exchange && other.position < publication.position &&
        !other.failed && !publication.failed && std::ranges::count(unsettled, other.position.id, &Settlement::id) == 0)
      publication.ahead.push_back(other.number);
}

void Books::listed(const store::Message& message) {
  Publication& publication = of(message.body);
  expect(publication.stored, "unexpected: in the store", publication.number);
  if (publication.position.due >= 0) return;
  publication.position = message.position();
  expect(by_id_.try_emplace(message.id, publication.number).second, "an id came twice", publication.number);
}

void Books::crashed() {
  for (Publication& publication : all_) publication.in_flight = false;
}

void Books::arrived(bool own, const Command& command) {
  if (!own || command.body.empty()) return;
  Publication& publication = of(command.body);
  const std::size_t number = publication.number;
  const proto::Properties properties(command.properties);
  const auto id = proto::find_field(properties.headers(), "x-delay-id");
  const auto delay = proto::find_field(properties.headers(), "x-delay");
  expect(now_us_ / 1000 >= publication.not_before, "early", number);
  expect(id && id->text() == publication.position.id.text(), "a wrong x-delay-id", number);
  expect(delay && delay->integer() == -publication.delay, "a wrong x-delay", number);
  expect(proto::Publish::read(command.arguments).exchange == publication.exchange, "a wrong exchange", number);
  if (publication.arrivals++ > 0) return;
  for (const std::size_t earlier : publication.ahead)
    expect(at(earlier).arrivals > 0 || !at(earlier).stored, "first sent out of due order", number);
}

void Books::routed(bool own, const Command& command, bool queued, bool acked) {
  Publication& publication = of(command.body);
  publication.queued += queued;
  if (own) return;
  expect(publication.kind == Kind::kPass, "early: passed on", publication.number);
  expect(publication.allowed && !publication.brokers_confirm, "unexpected: passed on", publication.number);
  publication.brokers_confirm = acked;
}

void Books::job_acked(std::uint64_t job) {
  const std::size_t retry = retries_.at(job);
  expect(at(retry).committed, "an ack overtook its delayed retry", retry);
}

bool Books::all_released() const { return std::ranges::none_of(all_, &Publication::stored); }

void Books::close(std::map<std::string, std::size_t>& totals) const {
  for (const Publication& one : all_) {
    expect(one.committed || !one.owed, "lost: read whole before its socket closed", one.number);
    if (!one.committed || one.kind == Kind::kCancel) continue;
    expect(one.queued > 0 || one.superseded, "lost", one.number);
    totals["released"] += one.queued > 0;
    totals["duplicates"] += one.queued > 1;
    totals["superseded"] += one.superseded;
    totals["retried"] += one.failed;
  }
  totals["jobs"] += retries_.size();
}

}  // namespace tarry::simulation
