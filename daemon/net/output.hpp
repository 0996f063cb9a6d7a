#pragma once

#include <string>
#include <string_view>

namespace tarry::net {

// Where logic puts bytes for one peer. Whoever drives the logic sends them.
class Output {
 public:
  virtual ~Output() = default;

  // To append to.
  virtual std::string& buffer() = 0;
  // Follows what is in the buffer, and may go out at once without being copied.
  virtual void forward(std::string_view bytes) { buffer().append(bytes); }
  virtual std::size_t unsent() const = 0;
};

}  // namespace tarry::net
