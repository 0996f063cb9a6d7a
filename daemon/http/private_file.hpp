#pragma once

#include <filesystem>

namespace tarry::http {

// A file with mode 0600 that takes its name only once it is whole and synced. Calls throw, naming the file.
class PrivateFile {
 public:
  explicit PrivateFile(std::filesystem::path path);
  PrivateFile(const PrivateFile&) = delete;
  PrivateFile& operator=(const PrivateFile&) = delete;
  // Removes what was not committed.
  ~PrivateFile();

  void write(std::string_view bytes);
  void commit();

  // Where it is until then.
  const std::string& draft() const { return draft_; }

 private:
  void check(bool ok) const;

  std::filesystem::path path_;
  std::string draft_;
  int descriptor_;
  std::int64_t unflushed_ = 0;
};

}  // namespace tarry::http
