// The calls that move a store's content in and out.
#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "daemon/http/api.hpp"
#include "daemon/http/importer.hpp"
#include "daemon/http/json.hpp"
#include "daemon/http/line.hpp"
#include "daemon/http/selection.hpp"
#include "store/open.hpp"

namespace tarry::http {
namespace {

namespace fs = std::filesystem;

// The next lines of an export, or none at its end.
std::string export_piece(Api& api, Selection& selection, Pace& pace) {
  std::string lines;
  while (lines.empty() && !selection.done()) {
    store::Query query = selection.next_query(pace.size());
    query.bodies = true;
    store::Page page;
    api.bridge.on_store(pace, [&](store::Store& store) { page = store.scan(query); });
    selection.advance(page.next);
    for (const store::Message& message : page.messages)
      if (selection.matches(message)) lines += write_line(message);
  }
  return lines;
}

// A directory, since SQLite keeps other files beside the one that it writes.
fs::path backup_directory(const config::Settings& settings) { return settings.data_dir / "backup.tmp"; }

void need_space(const config::Settings& settings, std::int64_t bytes) {
  const auto free = static_cast<std::int64_t>(fs::space(settings.data_dir).available);
  if (free - bytes < settings.min_free_disk)
    throw Refusal(507, "a backup is made in data_dir, and would leave less than min_free_disk there: use export");
}

// Only the store's thread uses it. If the daemon stops half-way, it so ends with that thread, before the store does.
thread_local std::unique_ptr<store::Store::Backup> running_backup;

// The copy of the store, for as long as it has a name.
class Copy {
 public:
  explicit Copy(Api& api) : api_(api) {
    if (api.copying_store.test_and_set()) throw Refusal(409, "another backup is being made");
  }
  Copy(const Copy&) = delete;
  Copy& operator=(const Copy&) = delete;

  ~Copy() {
    const auto ending = api_.bridge.start_on_store([](store::Store&) { running_backup.reset(); });
    api_.bridge.wait(*ending, std::chrono::minutes(1));
    remove_backup_remains(settings_);
    api_.copying_store.clear();
  }

  fs::path make() {
    fs::path file = backup_directory(settings_) / store::kSqliteFile;
    fs::create_directory(file.parent_path());
    std::int64_t size = 0;
    api_.bridge.on_store([&](store::Store& store) {
      running_backup = store.start_backup(file);
      if (!running_backup) throw Refusal(501, "the store is PostgreSQL: back it up with pg_dump, or use export");
      size = store.summary().store_bytes;
    });
    need_space(settings_, size);
    Pace pace;
    for (bool complete = false; !complete; need_space(settings_, 0))
      api_.bridge.on_store(pace, [&](store::Store&) { complete = running_backup->step(); });
    return file;
  }

 private:
  Api& api_;
  config::Settings settings_ = api_.current_settings();
};

}  // namespace

Response get_export(Api& api, const Request& request) {
  Params params(request.query);
  Selection selection(params, api.store_time());
  params.finish();
  // The first piece is read now, while an error can still be the answer.
  Pace pace;
  std::string first = export_piece(api, selection, pace);
  auto stream = [&api, selection, pace, first = std::move(first)]() mutable {
    return first.empty() ? export_piece(api, selection, pace) : std::exchange(first, "");
  };
  return {.type = "application/jsonl", .stream = std::move(stream)};
}

Response post_import(Api& api, const Request& request) {
  Params params(request.query);
  std::int64_t number = params.number("first_line", 1, INT64_MAX / 2).value_or(1);
  const bool dry_run = params.flag("dry_run");
  params.finish();
  Importer importer(api, dry_run);
  for (std::string_view rest = request.body; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    importer.read(number, line);
  }
  importer.commit();
  if (importer.imported() > 0 && !dry_run)
    log_change(request, fmt::format("imported {} messages", importer.imported()));
  return json_response(importer.answer());
}

Response post_backup(Api& api, const Request& request) {
  Params(request.query).finish();
  const auto file = std::make_shared<std::ifstream>();
  // It is sent after it has lost its name, so nothing is left however the sending ends.
  file->open(Copy(api).make(), std::ios::binary);
  const std::streamoff size = file->seekg(0, std::ios::end).tellg();
  if (!file->seekg(0)) throw std::runtime_error("cannot read the copy of the store");
  log_change(request, fmt::format("made a backup of {} bytes", size));
  const auto stream = [file] {
    std::string piece(store::kPageBytes, '\0');
    if (file->read(piece.data(), std::ssize(piece)).bad())
      throw std::runtime_error("cannot read the copy of the store");
    piece.resize(static_cast<std::size_t>(file->gcount()));
    return piece;
  };
  return {.type = "application/vnd.sqlite3", .stream = stream, .stream_bytes = size};
}

void remove_backup_remains(const config::Settings& settings) {
  std::error_code ignored;
  fs::remove_all(backup_directory(settings), ignored);
}

}  // namespace tarry::http
