#pragma once

#include <cstdint>
#include <utility>

namespace tarry::proxy {

// Bytes that a client has us keep, counted for it and for all clients for as long as this lives.
class Charge {
 public:
  Charge() = default;
  Charge(std::int64_t& client, std::int64_t& total, std::int64_t bytes) : client_(&client), total_(&total) {
    set(bytes);
  }
  Charge(Charge&& other) noexcept { *this = std::move(other); }
  Charge& operator=(Charge&& other) noexcept {
    std::swap(client_, other.client_);
    std::swap(total_, other.total_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge() { set(0); }

  void set(std::int64_t bytes) {
    if (!client_) return;
    *client_ += bytes - bytes_;
    *total_ += bytes - bytes_;
    bytes_ = bytes;
  }

 private:
  std::int64_t* client_ = nullptr;
  std::int64_t* total_ = nullptr;
  std::int64_t bytes_ = 0;
};

}  // namespace tarry::proxy
