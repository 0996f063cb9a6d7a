#pragma once

#include <stdexcept>

namespace tarry::config {

// One line for the operator, which never holds a password.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace tarry::config
