#include "store/sqlite/names.hpp"

namespace tarry::store::sqlite {
namespace {

constexpr std::int64_t kLeast = std::numeric_limits<std::int64_t>::min();

}  // namespace

// Some of these may have been applied already, and applying one twice does no harm.
void Names::load() {
  for (Rows rows = database_.query("SELECT changes FROM name_journal ORDER BY entry"); rows.next();)
    for (proto::Reader reader = unsealed(rows.blob(0)); !reader.done(); ++weight_) {
      const Key key{Name{reader.i64(), reader.i64()}, reader.i64()};
      changes_[key] = reader.u8() != 0;
    }
}

void Names::save() {
  if (unsaved_.empty()) return;
  seal(unsaved_);
  database_.run("INSERT INTO name_journal VALUES(NULL, ?)", unsaved_);
  unsaved_.clear();
}

void Names::set(const Name& name, std::int64_t place, bool present) {
  proto::Writer(unsaved_).i64(name.name).i64(name.scope).i64(place).u8(present ? 1 : 0);
  changes_[{name, place}] = present;
  ++weight_;
}

std::vector<std::int64_t> Names::find(const Name& first, const Name& last) {
  std::vector<std::int64_t> places;
  for (auto change = changes_.lower_bound({first, 0}); change != changes_.end() && change->first.first <= last;
       ++change)
    if (change->second) places.push_back(change->first.second);
  Rows rows = database_.query("SELECT scope, place FROM names WHERE name = ? AND scope BETWEEN ? AND ?", first.name,
                              first.scope, last.scope);
  while (rows.next())
    if (!changes_.contains({{first.name, rows.number(0)}, rows.number(1)})) places.push_back(rows.number(1));
  return places;
}

void Names::flush(std::size_t changes) {
  if (!flush_) {
    save();
    flush_ = {{{kLeast, kLeast}, 0}, database_.number("SELECT max(entry) FROM name_journal"), weight_};
  }
  const auto begin = changes_.lower_bound(flush_->from);
  auto end = begin;
  for (; end != changes_.end() && changes > 0; ++end, --changes) {
    const auto& [name, place] = flush_->from = end->first;
    database_.run(end->second ? "INSERT OR IGNORE INTO names VALUES(?, ?, ?)"
                              : "DELETE FROM names WHERE name = ? AND scope = ? AND place = ?",
                  name.name, name.scope, place);
  }
  const bool done = end == changes_.end();
  changes_.erase(begin, end);
  if (!done) return;
  database_.run("DELETE FROM name_journal WHERE entry <= ?", flush_->journal_end);
  weight_ -= flush_->weight;
  flush_.reset();
}

}  // namespace tarry::store::sqlite
