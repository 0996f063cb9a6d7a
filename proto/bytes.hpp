// The one cursor that all decoding goes through, and its counterpart for encoding. Numbers are big-endian.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tarry::proto {

using Bytes = std::string_view;

inline constexpr std::size_t kMaxShortText = 255;

struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Returns views into its input. Reading past the end throws Malformed.
class Reader {
 public:
  explicit Reader(Bytes bytes) : rest_(bytes) {}

  Bytes take(std::size_t size) {
    if (size > rest_.size()) throw Malformed("a field runs past the end of its frame");
    const Bytes taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <std::integral T>
  T number() {
    const Bytes bytes = take(sizeof(T));
    std::uint64_t value = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < sizeof(T); ++i) value = value << 8 | static_cast<std::uint8_t>(bytes[i]);
    return static_cast<T>(value);
  }
  std::uint8_t u8() { return number<std::uint8_t>(); }
  std::uint16_t u16() { return number<std::uint16_t>(); }
  std::uint32_t u32() { return number<std::uint32_t>(); }
  std::uint64_t u64() { return number<std::uint64_t>(); }
  std::int64_t i64() { return number<std::int64_t>(); }
  Bytes short_text() { return take(u8()); }
  Bytes long_text() { return take(u32()); }

  Bytes rest() const { return rest_; }
  bool done() const { return rest_.empty(); }
  // What was read since rest() returned `earlier`.
  Bytes since(Bytes earlier) const { return earlier.substr(0, earlier.size() - rest_.size()); }

 private:
  Bytes rest_;
};

// Appends to a string.
class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  template <std::integral T>
  Writer& number(T value) {
    const auto bytes = encoded(value);
    return raw({bytes.data(), bytes.size()});
  }
  Writer& u8(std::uint8_t value) { return number(value); }
  Writer& u16(std::uint16_t value) { return number(value); }
  Writer& u32(std::size_t value) { return number(static_cast<std::uint32_t>(value)); }
  Writer& u64(std::uint64_t value) { return number(value); }
  Writer& i64(std::int64_t value) { return number(value); }
  Writer& raw(Bytes bytes) {
    out_.append(bytes);
    return *this;
  }
  Writer& short_text(Bytes text) {
    if (text.size() > kMaxShortText) throw Malformed("a name is longer than 255 bytes");
    return u8(static_cast<std::uint8_t>(text.size())).raw(text);
  }
  Writer& long_text(Bytes text) { return u32(text.size()).raw(text); }

  // Writes whatever `fill` writes, preceded by its size in 32 bits.
  template <std::invocable<Writer&> Fill>
  Writer& sized(const Fill& fill) {
    const std::size_t start = u32(0).out_.size();
    fill(*this);
    const auto size = encoded(static_cast<std::uint32_t>(out_.size() - start));
    for (std::size_t i = 0; i < size.size(); ++i) out_[start - size.size() + i] = size[i];
    return *this;
  }

 private:
  template <std::integral T>
  static std::array<char, sizeof(T)> encoded(T value) {
    std::array<char, sizeof(T)> bytes{};
#pragma GCC unroll 8
    for (std::size_t i = 0; i < sizeof(T); ++i)
      bytes[i] = static_cast<char>(static_cast<std::uint64_t>(value) >> (8 * (sizeof(T) - 1 - i)));
    return bytes;
  }

  std::string& out_;
};

}  // namespace tarry::proto
