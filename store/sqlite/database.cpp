#include "store/sqlite/database.hpp"

#include "store/store.hpp"

namespace tarry::store::sqlite {

void throw_corrupt(const std::string& what) {
  throw Unusable("the store is corrupt (" + what +
                 "): restore a backup, or save what can be read with `tarry export --offline`");
}

void check(sqlite3* handle, int result) {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return;
  const std::string text = sqlite3_errmsg(handle);
  // Our statements are fixed, so a plain error or a broken constraint means that the tables are not as we left them.
  for (const int fatal : {SQLITE_CORRUPT, SQLITE_NOTADB, SQLITE_ERROR, SQLITE_CONSTRAINT})
    if (result == fatal) throw_corrupt(text);
  if (result == SQLITE_BUSY) throw Unusable("the store is open in another program");
  throw Unavailable("SQLite: " + text);
}

void Rows::bind(int index, std::int64_t value) { sqlite3_bind_int64(statement_.get(), index, value); }

void Rows::bind(int index, std::string_view blob) {
  // A null pointer would bind NULL.
  check(sqlite3_db_handle(statement_.get()),
        sqlite3_bind_blob64(statement_.get(), index, blob.empty() ? "" : blob.data(), blob.size(), SQLITE_STATIC));
}

bool Rows::next() {
  const int result = sqlite3_step(statement_.get());
  check(sqlite3_db_handle(statement_.get()), result);
  return result == SQLITE_ROW;
}

std::string_view Rows::blob(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_.get(), column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_.get(), column))};
}

Database::Database(const std::filesystem::path& file, const std::string& vfs) {
  sqlite3* opened = nullptr;
  const int result =
      sqlite3_open_v2(file.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
                      vfs.empty() ? nullptr : vfs.c_str());
  handle_.reset(opened);
  if (result != SQLITE_OK) throw Unavailable("cannot open " + file.string() + ": " + sqlite3_errstr(result));
}

std::int64_t Database::number(const char* sql) {
  Rows rows = query(sql);
  return rows.next() ? rows.number(0) : 0;
}

void Database::script(const std::string& sql) {
  check(handle(), sqlite3_exec(handle(), sql.c_str(), nullptr, nullptr, nullptr));
}

sqlite3_stmt* Database::prepared(const char* sql) {
  if (const auto found = statements_.find(sql); found != statements_.end()) return found->second.get();
  sqlite3_stmt* statement = nullptr;
  check(handle(), sqlite3_prepare_v3(handle(), sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, nullptr));
  return statements_.try_emplace(sql, statement, sqlite3_finalize).first->second.get();
}

}  // namespace tarry::store::sqlite
