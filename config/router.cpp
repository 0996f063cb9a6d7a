// Routes are matched 128 at a time, one bit each. A pattern is an automaton whose state is the number of its words
// that have been matched; `#` is no word, but leave to stay in a state. One pass over the key runs all the automata, so
// nothing backtracks, and the lowest bit that is left is the first match.
#include "config/router.hpp"

#include <fnmatch.h>

#include <array>
#include <bit>

#include "config/error.hpp"
#include "config/text.hpp"

namespace tarry::config {
namespace {

using RouteSet = unsigned __int128;
constexpr std::size_t kGroupSize = 128;
constexpr std::size_t kLongestPattern = 255;
// 255 dots make 256 words and 257 states, and a match writes one past those that it has reached.
constexpr std::size_t kMostStates = kLongestPattern + 3;

std::size_t first_of(RouteSet set) {
  const auto low = static_cast<std::uint64_t>(set);
  return low != 0 ? std::countr_zero(low) : 64 + std::countr_zero(static_cast<std::uint64_t>(set >> 64));
}

// std::unordered_map's hash and division take longer than all the rest of a match.
template <typename Value>
class NameMap {
 public:
  Value& operator[](std::string_view name) {
    if (slots_.size() < (entries_.size() + 1) * 4) {
      slots_.assign(std::bit_ceil((entries_.size() + 1) * 4), 0);
      for (std::uint32_t i = 0; i < entries_.size(); ++i) slots_[slot_of(entries_[i].first)] = i + 1;
    }
    std::uint32_t& slot = slots_[slot_of(name)];
    if (slot == 0) {
      entries_.emplace_back(name, Value{});
      slot = static_cast<std::uint32_t>(entries_.size());
    }
    return entries_[slot - 1].second;
  }

  const Value* find(std::string_view name) const {
    const std::uint32_t slot = slots_.empty() ? 0 : slots_[slot_of(name)];
    return slot == 0 ? nullptr : &entries_[slot - 1].second;
  }

 private:
  std::size_t slot_of(std::string_view name) const {
    std::uint64_t hash = 0;
    for (const char c : name) hash = hash * 33 + static_cast<unsigned char>(c);
    for (std::size_t at = hash * 0x9E3779B97F4A7C15 >> 40;; ++at) {
      at &= slots_.size() - 1;
      if (slots_[at] == 0 || entries_[slots_[at] - 1].first == name) return at;
    }
  }

  std::vector<std::pair<std::string, Value>> entries_;
  std::vector<std::uint32_t> slots_;  // an entry's index plus 1, or 0
};

// The routes that accept a vhost, or an exchange.
class NameFilter {
 public:
  void add(const std::optional<std::string>& name, RouteSet route) { (name ? named_[*name] : any_) |= route; }
  void add_pattern(const std::string& pattern, RouteSet route) { patterns_.emplace_back(pattern, route); }
  RouteSet match(std::string_view name) const {
    const RouteSet* named = named_.find(name);
    return any_ | (named ? *named : 0) | (patterns_.empty() ? 0 : match_patterns(name));
  }

 private:
  RouteSet match_patterns(std::string_view name) const {
    std::array<char, kLongestPattern + 1> text;
    text[name.copy(text.data(), kLongestPattern)] = '\0';
    RouteSet matched = 0;
    for (const auto& [pattern, route] : patterns_)
      if (fnmatch(pattern.c_str(), text.data(), 0) == 0) matched |= route;
    return matched;
  }

  NameMap<RouteSet> named_;
  std::vector<std::pair<std::string, RouteSet>> patterns_;
  RouteSet any_ = 0;
};

class TopicFilter {
 public:
  void add(std::string_view pattern, RouteSet route) {
    if (pattern.size() > kLongestPattern) throw Error("a routing key pattern is 255 bytes at most");
    if (pattern == "#") any_ |= route;
    std::size_t state = 0;
    for (const std::string_view word : split(pattern, '.')) {
      if (word == "#") {
        states_[state].stay |= route;
        continue;
      }
      (word == "*" ? states_[state].advance : step(word, state)) |= route;
      if (++state == states_.size()) states_.emplace_back();
    }
    states_[state].accept |= route;
  }

  // Some of the candidates that match, the first of them included.
  RouteSet match(std::string_view key, RouteSet candidates) const {
    const RouteSet first = candidates & -candidates;
    if ((first & ~any_) == 0) return first;

    std::array<RouteSet, kMostStates> one, other;  // only the first `reached` are set
    RouteSet *now = one.data(), *next = other.data();
    now[0] = candidates;
    std::size_t reached = 1;
    for (std::size_t start = 0, end = 0; !key.empty() && start <= key.size(); start = ++end) {
      while (end < key.size() && key[end] != '.') ++end;
      RouteSet advanced = 0;
      for (std::size_t i = 0; i < reached; ++i) {
        next[i] = (now[i] & states_[i].stay) | advanced;
        advanced = now[i] & states_[i].advance;
      }
      next[reached] = advanced;
      if (const auto* steps = words_.find({key.data() + start, end - start})) {
        for (const Step& step : *steps) {
          if (step.from < reached) next[step.from + 1] |= now[step.from] & step.routes;
        }
      }
      if (next[reached] != 0) ++reached;
      std::swap(now, next);
    }
    RouteSet matched = 0;
    for (std::size_t i = 0; i < reached; ++i) matched |= now[i] & states_[i].accept;
    return matched;
  }

 private:
  // The routes whose pattern, in one state, has `#`, has `*`, or ends.
  struct State {
    RouteSet stay = 0, advance = 0, accept = 0;
  };
  // The routes that a word moves on from one state.
  struct Step {
    std::size_t from = 0;
    RouteSet routes = 0;
  };

  RouteSet& step(std::string_view word, std::size_t from) {
    std::vector<Step>& steps = words_[word];
    const auto found = std::ranges::find(steps, from, &Step::from);
    return (found != steps.end() ? *found : steps.emplace_back(Step{from})).routes;
  }

  std::vector<State> states_{1};
  NameMap<std::vector<Step>> words_;
  RouteSet any_ = 0;
};

}  // namespace

struct Router::Index {
  struct Group {
    NameFilter vhosts, exchanges;
    TopicFilter keys;
    RouteSet sparing_delayed_exchanges = 0;
  };
  std::vector<Group> groups;
};

Router::Router(std::vector<Route> routes) : routes_(std::move(routes)) {
  auto index = std::make_shared<Index>();
  for (std::size_t i = 0; i < routes_.size(); ++i) {
    if (i % kGroupSize == 0) index->groups.emplace_back();
    if (routes_[i].from_queue) continue;
    const Match& match = routes_[i].match;
    const RouteSet route = RouteSet{1} << (i % kGroupSize);
    Index::Group& group = index->groups.back();
    if (routes_[i].spares_delayed_exchanges()) group.sparing_delayed_exchanges |= route;
    group.vhosts.add(match.vhost, route);
    match.exchange_pattern ? group.exchanges.add_pattern(*match.exchange_pattern, route)
                           : group.exchanges.add(match.exchange, route);
    group.keys.add(match.routing_key.value_or("#"), route);
  }
  index_ = std::move(index);
}

const Route* Router::find(std::string_view vhost, std::string_view exchange, std::string_view routing_key,
                          bool delayed_exchange) const {
  std::size_t base = 0;
  for (const Index::Group& group : index_->groups) {
    RouteSet candidates = group.exchanges.match(exchange) & group.vhosts.match(vhost);
    if (delayed_exchange) candidates &= ~group.sparing_delayed_exchanges;
    const RouteSet matched = group.keys.match(routing_key, candidates);
    if (matched != 0) return &routes_[base + first_of(matched)];
    base += kGroupSize;
  }
  return nullptr;
}

bool Router::passes_some(std::string_view vhost, std::optional<std::string_view> exchange,
                         bool delayed_exchange) const {
  std::size_t base = 0;
  for (const Index::Group& group : index_->groups) {
    RouteSet candidates = group.vhosts.match(vhost) & (exchange ? group.exchanges.match(*exchange) : ~RouteSet{0});
    if (delayed_exchange) candidates &= ~group.sparing_delayed_exchanges;
    for (; candidates != 0; candidates &= candidates - 1) {
      const Route& route = routes_[base + first_of(candidates)];
      if (!route.hold) return true;
      if (exchange && !route.match.routing_key) return false;
    }
    base += kGroupSize;
  }
  return false;
}

}  // namespace tarry::config
