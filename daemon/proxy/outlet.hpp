#pragma once

#include <utility>

#include "daemon/net/output.hpp"

namespace tarry::proxy {

// Gathers frames that lie side by side in a read buffer, and forwards them as one slice.
class Outlet : public net::Output {
 public:
  explicit Outlet(net::Output& output) : output_(output) {}

  std::string& buffer() override {
    let_go();
    return output_.buffer();
  }
  void forward(std::string_view bytes) override {
    if (slice_.data() + slice_.size() != bytes.data()) let_go();
    slice_ = {slice_.empty() ? bytes.data() : slice_.data(), slice_.size() + bytes.size()};
  }
  std::size_t unsent() const override { return output_.unsent() + slice_.size(); }

  // Must be called before the read buffer goes.
  void let_go() {
    if (!slice_.empty()) output_.forward(std::exchange(slice_, {}));
  }

 private:
  net::Output& output_;
  std::string_view slice_;
};

}  // namespace tarry::proxy
