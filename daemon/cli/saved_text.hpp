// A text file as an editor or PowerShell saves it: UTF-8 or, with a byte-order mark, UTF-16.
#pragma once

#include <cstdio>
#include <memory>
#include <string>

namespace tarry::cli {

// Every call throws, naming the file, if it cannot be read.
class SavedText {
 public:
  // "-" is standard input.
  explicit SavedText(const std::string& path);

  // The next piece as UTF-8, without the mark. Empty at the end.
  std::string read();
  const std::string& name() const { return name_; }

 private:
  void fill();
  std::string take_utf16();

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::string bytes_;
  bool little_endian_ = false, big_endian_ = false;  // of UTF-16
};

}  // namespace tarry::cli
