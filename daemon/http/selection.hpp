// Which messages a call is about, and how far through them it has come.
#pragma once

#include "daemon/http/params.hpp"
#include "store/store.hpp"

namespace tarry::http {

// "pending", "retrying", "in_flight" or "parked".
std::string_view state_of(const store::Message& message);

// Throws BadRequest.
store::Id parse_id(std::string_view text);

class Selection {
 public:
  // Takes the filters and the cursor out of `params`.
  Selection(Params& params, Millis now);

  bool filtered() const { return filtered_; }
  // Whether matches() turns down some of what the store returns.
  bool scans() const;
  // When the first call began. Relative times count from it, so that they stand still from one call to the next.
  Millis began() const { return began_; }

  store::Query next_query(std::size_t limit) const;
  bool matches(const store::Message& message) const;
  void advance(const std::optional<store::Position>& next) { next_ = next; }
  bool done() const { return !next_; }
  // Where a later call goes on. Only if not done().
  std::string cursor() const;

 private:
  void read_cursor(std::string_view cursor);
  void read_state(const std::string& state, Millis now);
  bool properties_match(const store::Message& message) const;

  Millis began_;
  std::optional<store::Position> next_ = store::Position{};
  bool filtered_ = false;
  store::Query query_;
  std::optional<std::string> routing_key_, state_, message_id_, body_contains_;
  Pairs headers_;
};

}  // namespace tarry::http
