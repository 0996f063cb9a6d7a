#include "daemon/http/pace.hpp"

#include <doctest/doctest.h>

namespace tarry::http {
namespace {

using namespace std::chrono_literals;

Pace settled(Pace::Duration for_a_slice, Pace::Duration for_a_message) {
  Pace pace;
  for (int i = 0; i < 100; ++i) pace.record(for_a_slice + for_a_message * static_cast<int>(pace.size()));
  return pace;
}

TEST_CASE("slices settle near the aim, and slow ones leave the store half of its time") {
  CHECK(settled(100us, 1us).size() == Pace::kMost);
  const Pace typical = settled(100us, 10us);
  CHECK((typical.size() > 120 && typical.size() < 240 && typical.rest() == 0s));
  const Pace distant = settled(20ms, 10us);
  CHECK((distant.size() > 500 && distant.rest() >= 20ms));
}

}  // namespace
}  // namespace tarry::http
