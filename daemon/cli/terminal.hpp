// Output for people.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "store/policy.hpp"

namespace tarry::cli {

// To standard output. Both throw if it cannot be written.
void print(std::string_view text);
void flush_output();
// One line on standard error, made printable.
void complain(std::string_view text);

// "3 messages"
std::string count_of(std::int64_t count, std::string_view noun);
// "1.5 MiB"
std::string readable_size(std::int64_t bytes);
// "in 29m 58s", "2d 3h ago"
std::string readable_distance(Millis time, Millis now);

// Aligns columns. Rows can be taken a page at a time, and then columns only ever widen.
class Table {
 public:
  // `alignment` has < or > for each column.
  explicit Table(std::string alignment) : alignment_(std::move(alignment)), widths_(alignment_.size()) {}

  // Makes the cells printable.
  void add(std::vector<std::string> row);
  // The rows added since the last call.
  std::string take();

 private:
  std::string alignment_;
  std::vector<std::size_t> widths_;
  std::vector<std::vector<std::string>> rows_;
};

// A line on standard error that is rewritten as long work goes on. It shows only on a terminal.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(std::string_view text);
  void clear();

 private:
  std::chrono::steady_clock::time_point next_;
  bool showing_ = false;
};

}  // namespace tarry::cli
