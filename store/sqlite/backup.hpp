#pragma once

#include "store/sqlite/database.hpp"
#include "store/store.hpp"

namespace tarry::store::sqlite {

// SQLite repeats on the copy whatever the source's own connection writes meanwhile.
class FileBackup : public Store::Backup {
 public:
  // `running` is held until the backup is destroyed.
  FileBackup(Database& source, const std::filesystem::path& file, std::shared_ptr<void> running);
  bool step() override;

 private:
  std::shared_ptr<void> running_;
  Database copy_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;  // the copy again
  std::unique_ptr<sqlite3_backup, int (*)(sqlite3_backup*)> backup_{nullptr, sqlite3_backup_finish};
};

}  // namespace tarry::store::sqlite
