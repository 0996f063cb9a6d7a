#include "config/node.hpp"

#include <numeric>

#include "config/text.hpp"

namespace tarry::config {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string joined(const std::vector<std::string_view>& words) {
  std::string out;
  for (const std::string_view word : words) out.append(out.empty() ? "" : ", ").append(word);
  return out;
}

std::string advice(std::string_view key, const std::vector<std::string_view>& known) {
  const std::string typed = lower(key);
  const auto nearest = std::ranges::min(known, {}, [&](auto name) { return edit_distance(typed, name); });
  const bool near = edit_distance(typed, nearest) <= std::max<std::size_t>(2, nearest.size() / 3);
  return near ? "did you mean " + std::string(nearest) + "?" : "here the keys are " + joined(known);
}

}  // namespace

void Node::fail(const std::string& what) const { throw Error(where + ": " + (key.empty() ? "" : key + ": ") + what); }

const std::string& Node::text() const {
  if (kind == Kind::kNothing) fail("no value; put quotes around one that is empty, is null or starts with #");
  if (kind != Kind::kText) fail(std::string("expected one value, not a ") + (kind == Kind::kList ? "list" : "map"));
  return scalar;
}

const std::string& Node::name() const {
  if (text().size() > 255) fail(std::to_string(scalar.size()) + " bytes long, where AMQP allows 255");
  return scalar;
}

std::size_t Node::choice(const std::vector<std::string_view>& choices) const {
  const auto found = std::ranges::find(choices, lower(text()));
  if (found == choices.end()) fail((choices.size() > 1 ? "expected one of " : "expected ") + joined(choices));
  return static_cast<std::size_t>(found - choices.begin());
}

std::vector<Node> Node::list() const {
  if (kind == Kind::kList) return children;
  if (kind != Kind::kText) fail("expected a list, such as [a, b] or []");
  std::vector<Node> items;
  for (const std::string_view part : split(scalar, ',')) {
    items.push_back({.kind = Kind::kText, .where = where, .key = key, .scalar = std::string(trim(part))});
  }
  return items;
}

void Node::expect_keys(const std::vector<std::string_view>& known) const {
  if (kind != Kind::kMap) fail("expected `key: value`, with a space after the colon; the keys are " + joined(known));
  for (const Node& child : children) {
    if (std::ranges::count(known, child.key) == 0) {
      throw Error(child.key_where + ": unknown key " + child.key + "; " + advice(child.key, known));
    }
  }
}

const Node* Node::find(std::string_view child_key) const {
  const auto found = std::ranges::find(children, child_key, &Node::key);
  return found == children.end() ? nullptr : &*found;
}

}  // namespace tarry::config
