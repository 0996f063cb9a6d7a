#pragma once

#include "config/node.hpp"

namespace tarry::config {

// The one document in `text`, with aliases and `<<` merges resolved. Every scalar stays text as it was written, so 007
// and `no` are good routing keys. Throws Error for what YAML forbids, and for what it would quietly misread.
Node parse_yaml(std::string text, const std::string& file_name);

}  // namespace tarry::config
