#include "store/sqlite/inbox.hpp"

namespace tarry::store::sqlite {
namespace {

enum class Step : std::uint8_t { kAdd, kRemoveRange };

constexpr std::size_t kStretchWeight = 1 << 20;
constexpr std::size_t kRowWeight = 256;  // rows cost time to replay and delete, however small
constexpr std::size_t kEntryWeight = 160, kNameWeight = 80;

void begin_step(proto::Writer& writer, Step step, ShelfId shelf) {
  writer.u8(static_cast<std::uint8_t>(step)).u32(static_cast<std::size_t>(shelf));
}

}  // namespace

std::size_t Inbox::weight_of(const Slot& slot) {
  std::size_t weight = kEntryWeight + slot.record_size;
  slot.each_name([&](const Name&) { weight += kNameWeight; });
  return weight + (slot.failures ? sizeof(Failures) + slot.failures->last_error.size() : 0);
}

void Inbox::replay(std::int64_t row, std::string_view steps, std::string_view records) {
  for (proto::Reader reader = unsealed(steps); !reader.done();) {
    const Step step{reader.u8()};
    const ShelfId shelf = reader.u32();
    if (step == Step::kAdd) {
      Entry entry{Slot::read(reader), {}};
      // Records that are cut short fail their own checksums.
      entry.record = records.substr(0, entry.record_size);
      records.remove_prefix(entry.record.size());
      entry.record.resize(entry.record_size);
      insert(shelf, std::move(entry));
      continue;
    }
    const Position first = read_position(reader);
    const Position last = read_position(reader);
    extract(shelf, first, [&](const Entry& entry) { return entry.position <= last; });
  }
  note_row(row, steps.size());
}

void Inbox::save() {
  if (steps_.empty()) return;
  seal(steps_);
  database_.run("INSERT INTO inbox VALUES(?, ?, ?)", last_row_ + 1, steps_, records_);
  note_row(last_row_ + 1, steps_.size());
  steps_.clear();
  records_.clear();
}

void Inbox::note_row(std::int64_t row, std::size_t bytes) {
  const std::size_t weight = kRowWeight + std::max(bytes, std::exchange(unsaved_weight_, 0));
  if (stretches_.empty() || stretches_.back().closed) stretches_.push_back({});
  Stretch& stretch = stretches_.back();
  stretch.last_row = last_row_ = row;
  stretch.weight += weight;
  stretch.closed = stretch.weight >= kStretchWeight;
  weight_ += weight;
}

std::int64_t Inbox::mark() {
  if (!stretches_.empty()) stretches_.back().closed = true;
  return last_row_;
}

bool Inbox::forget(std::int64_t row) {
  if (stretches_.empty() || stretches_.front().last_row > row) return false;
  database_.run("DELETE FROM inbox WHERE entry <= ?", stretches_.front().last_row);
  weight_ -= stretches_.front().weight;
  stretches_.pop_front();
  return true;
}

void Inbox::add(ShelfId shelf, Entry entry) {
  proto::Writer writer(steps_);
  begin_step(writer, Step::kAdd, shelf);
  entry.write(writer);
  records_ += entry.record;
  insert(shelf, std::move(entry));
}

void Inbox::insert(ShelfId shelf, Entry entry) {
  unsaved_weight_ += weight_of(entry);
  Item item{entry.position.due, std::make_unique<Entry>(std::move(entry))};
  const Entry* kept = shelves_[shelf].insert(std::move(item)).first->entry.get();
  kept->each_name([&](const Name& name) { names_.emplace(name, std::pair(shelf, kept)); });
}

// Removes and returns entries in due order, for as long as they are wanted.
std::vector<Entry> Inbox::extract(ShelfId shelf, const Position& from, const auto& wanted) {
  std::vector<Entry> taken;
  Entries& entries = shelves_[shelf];
  const auto begin = entries.lower_bound(from);
  auto end = begin;
  for (; end != entries.end() && wanted(*end->entry); ++end) {
    end->entry->each_name([&](const Name& name) {
      auto found = names_.lower_bound(name);
      while (found->second.second != end->entry.get()) ++found;
      names_.erase(found);
    });
    taken.push_back(std::move(*end->entry));
  }
  entries.erase(begin, end);
  if (entries.empty()) shelves_.erase(shelf);
  return taken;
}

std::vector<Entry> Inbox::take(ShelfId shelf, const Position& from, std::size_t weight) {
  std::size_t so_far = 0;
  std::vector<Entry> taken = extract(shelf, from, [&](const Entry& entry) {
    const std::size_t before = std::exchange(so_far, so_far + weight_of(entry));
    return before == 0 || before < weight;
  });
  if (taken.empty()) return taken;
  proto::Writer writer(steps_);
  begin_step(writer, Step::kRemoveRange, shelf);
  write_position(writer, taken.front().position);
  write_position(writer, taken.back().position);
  return taken;
}

const Entry* Inbox::find(ShelfId shelf, const Position& position) const {
  const auto entries = shelves_.find(shelf);
  if (entries == shelves_.end()) return nullptr;
  const auto entry = entries->second.find(position);
  return entry == entries->second.end() ? nullptr : entry->entry.get();
}

void Inbox::collect(ShelfId shelf, Earliest& earliest) const {
  const auto entries = shelves_.find(shelf);
  if (entries == shelves_.end()) return;
  auto entry = entries->second.lower_bound(earliest.from());
  while (entry != entries->second.end() && earliest.offer({shelf, entry->entry->position})) ++entry;
}

void Inbox::find_names(const Name& first, const Name& last, std::vector<Ref>& found) const {
  for (auto named = names_.lower_bound(first); named != names_.end() && named->first <= last; ++named)
    found.push_back({named->second.first, named->second.second->position});
}

}  // namespace tarry::store::sqlite
