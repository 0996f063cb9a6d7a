#include "daemon/cli/terminal.hpp"

#include <doctest/doctest.h>

namespace tarry::cli {
namespace {

TEST_CASE("a table aligns by the columns that text takes, and keeps control characters out") {
  Table table("<>");
  table.add({"注文", "1"});
  table.add({"é", "100"});
  table.add({"\x1b[", "2"});
  CHECK(table.take() == "注文     1\né      100\n\\x1b[    2\n");
}

TEST_CASE("sizes and distances for people") {
  CHECK(readable_size(1023) == "1023 B");
  CHECK(readable_size(3 << 19) == "1.5 MiB");
  CHECK(readable_distance(1'798'000, 0) == "in 29m 58s");
  CHECK(readable_distance(0, 51 * 3'600'000) == "2d 3h ago");
  CHECK(readable_distance(0, 20) == "20ms ago");
}

}  // namespace
}  // namespace tarry::cli
