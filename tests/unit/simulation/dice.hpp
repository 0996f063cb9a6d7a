// Chance that a seed replays, and the way that models object.
#pragma once

#include <random>
#include <stdexcept>
#include <string>

namespace tarry::simulation {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::size_t below(std::size_t count) { return engine_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  auto& pick(auto& range) { return *std::next(range.begin(), static_cast<std::ptrdiff_t>(below(range.size()))); }
  // How much of a stream moves at once.
  std::size_t piece() { return one_in(2) ? std::string::npos : 1 + below(one_in(2) ? 16 : 400); }

 private:
  std::mt19937_64 engine_;
};

// Not a runtime_error, so that the code under test does not catch it.
struct Breach : std::logic_error {
  using std::logic_error::logic_error;
};

inline void expect(bool kept, const char* breach, std::uint64_t number = 0) {
  if (!kept) throw Breach(std::string(breach) + " (" + std::to_string(number) + ")");
}

}  // namespace tarry::simulation
