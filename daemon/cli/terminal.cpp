#include "daemon/cli/terminal.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <system_error>
#include <utility>

#include "daemon/text.hpp"

namespace tarry::cli {
namespace {

void check_output(bool ok) {
  if (!ok) throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

// fmt knows which characters are wide, but tells only by how it pads them.
std::size_t columns_of(std::string_view text) {
  const std::size_t room = text.size() + 1;
  return room - (fmt::formatted_size("{:<{}}", text, room) - text.size());
}

}  // namespace

void print(std::string_view text) { check_output(std::fwrite(text.data(), 1, text.size(), stdout) == text.size()); }

void flush_output() { check_output(std::fflush(stdout) == 0); }

void complain(std::string_view text) {
  std::fflush(stdout);
  std::fputs((printable(text) + "\n").c_str(), stderr);
}

std::string count_of(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string readable_size(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); size /= 1024) ++unit;
  return fmt::format("{:.1f} {}", size, kUnits[unit]);
}

std::string readable_distance(Millis time, Millis now) {
  const Millis ms = std::abs(time - now), seconds = ms / 1000, minutes = seconds / 60, hours = minutes / 60;
  const std::string span = hours >= 24   ? fmt::format("{}d {}h", hours / 24, hours % 24)
                           : hours > 0   ? fmt::format("{}h {}m", hours, minutes % 60)
                           : minutes > 0 ? fmt::format("{}m {}s", minutes, seconds % 60)
                           : seconds > 0 ? fmt::format("{}s", seconds)
                                         : fmt::format("{}ms", ms);
  return time >= now ? "in " + span : span + " ago";
}

void Table::add(std::vector<std::string> row) {
  for (std::size_t i = 0; i < row.size(); ++i) {
    row[i] = printable(row[i]);
    widths_.at(i) = std::max(widths_.at(i), columns_of(row[i]));
  }
  rows_.push_back(std::move(row));
}

std::string Table::take() {
  std::string text;
  for (const auto& row : std::exchange(rows_, {})) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths_[i] - columns_of(row[i]), ' ');
      line += (alignment_[i] == '>' ? padding + row[i] : row[i] + padding) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

void Progress::show(std::string_view text) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_ || !isatty(STDERR_FILENO)) return;
  next_ = now + std::chrono::milliseconds(200);
  std::fflush(stdout);
  fmt::print(stderr, "\r{}\x1b[K", text);
  showing_ = true;
}

void Progress::clear() {
  if (std::exchange(showing_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace tarry::cli
