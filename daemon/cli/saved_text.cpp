#include "daemon/cli/saved_text.hpp"

#include <boost/locale/encoding_utf.hpp>
#include <system_error>
#include <utility>

namespace tarry::cli {
namespace {

constexpr std::size_t kPieceBytes = 1 << 20;

bool starts_pair(char16_t unit) { return unit >> 10 == 0xD800 >> 10; }

}  // namespace

SavedText::SavedText(const std::string& path)
    : name_(path == "-" ? "standard input" : path),
      file_(path == "-" ? stdin : std::fopen(path.c_str(), "rb"), &std::fclose) {
  fill();
  const auto drop = [this](std::string_view mark) {
    const bool found = bytes_.starts_with(mark);
    if (found) bytes_.erase(0, mark.size());
    return found;
  };
  little_endian_ = drop("\xFF\xFE");
  big_endian_ = drop("\xFE\xFF");
  drop("\xEF\xBB\xBF");
}

std::string SavedText::read() {
  fill();
  return little_endian_ || big_endian_ ? take_utf16() : std::exchange(bytes_, "");
}

void SavedText::fill() {
  const std::size_t kept = bytes_.size();
  bytes_.resize(kPieceBytes);
  if (file_) bytes_.resize(kept + std::fread(bytes_.data() + kept, 1, kPieceBytes - kept, file_.get()));
  if (!file_ || std::ferror(file_.get()))
    throw std::system_error(errno, std::generic_category(), "cannot read " + name_);
}

std::string SavedText::take_utf16() try {
  namespace conv = boost::locale::conv;
  if (bytes_.size() % 2 != 0) throw conv::conversion_error();
  const auto byte = [this](std::size_t at) { return static_cast<unsigned char>(bytes_[at]); };
  std::u16string units;
  for (std::size_t at = 0; at < bytes_.size(); at += 2)
    units.push_back(static_cast<char16_t>(byte(at + little_endian_) << 8 | byte(at + big_endian_)));
  if (units.size() > 1 && starts_pair(units.back())) units.pop_back();
  bytes_.erase(0, 2 * units.size());
  return conv::utf_to_utf<char>(units, conv::stop);
} catch (const boost::locale::conv::conversion_error&) {
  throw std::runtime_error(name_ + " starts as UTF-16 does, but is not: save it as UTF-8");
}

}  // namespace tarry::cli
