// The verbs that move a store's content in and out.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "daemon/cli/answers.hpp"
#include "daemon/cli/saved_text.hpp"
#include "daemon/cli/terminal.hpp"
#include "daemon/http/line.hpp"
#include "daemon/http/private_file.hpp"
#include "daemon/http/twins.hpp"
#include "daemon/stores.hpp"
#include "daemon/text.hpp"

namespace tarry::cli {
namespace {

constexpr std::size_t kBatchBytes = 1 << 20;
constexpr std::int64_t kMaxProblemsShown = 100;

class Exporter {
 public:
  // A line may come in several pieces.
  void take(std::string_view piece) {
    for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos; piece.remove_prefix(end + 1)) {
      line_ += piece.substr(0, end + 1);
      if (line_.starts_with(http::kSkippedLine)) {
        skip(text_of(json::parse(line_).at("skipped")));
      } else {
        print(line_);
        if (++exported_ % 1024 == 0 && !isatty(STDOUT_FILENO)) progress_.show(fmt::format("{} so far", exported_));
      }
      line_.clear();
    }
    line_ += piece;
  }

  void skip(const std::string& what) {
    progress_.clear();
    complain("skipped: " + what);
    ++skipped_;
  }

  int finish() {
    progress_.clear();
    flush_output();
    if (skipped_ > 0) complain(fmt::format("exported {}, but not all: see above", count_of(exported_, "message")));
    return skipped_ > 0 ? 1 : 0;
  }

 private:
  std::string line_;
  std::int64_t exported_ = 0, skipped_ = 0;
  Progress progress_;
};

class Importer {
 public:
  // The empty call tells that the daemon is there, and how much it takes at once.
  Importer(const Command& command, std::string name) : command_(command), name_(std::move(name)) {
    const json::object answer = ask(command, {"POST", "import", command.query});
    longest_line_ = static_cast<std::size_t>(number_of(answer.at("max_bytes"))) - kBatchBytes - http::Twins::kMostAdded;
    dry_run_ = answer.at("dry_run").as_bool();
  }

  // A line may come in several pieces.
  void take(std::string_view piece) {
    for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos; piece.remove_prefix(end + 1)) {
      extend_line(piece.substr(0, end));
      end_line();
    }
    extend_line(piece);
  }

  void finish() {
    end_line();
    send();
  }

  int report() {
    progress_.clear();
    if (command_.json)
      print(http::json_line(json::object{{"imported", imported_},
                                         {"already_stored", already_stored_},
                                         {"already_due", already_due_},
                                         {"refused", refused_},
                                         {"dry_run", dry_run_}}));
    else
      print(fmt::format("{} {}, {} already stored\n", dry_run_ ? "would import" : "imported",
                        count_of(imported_, "message"), already_stored_));
    if (dry_run_ && !command_.json && already_due_ > 0)
      print(fmt::format("{} would be released at once: already due\n", count_of(already_due_, "message")));
    if (refused_ > 0)
      complain(fmt::format(fmt::runtime(dry_run_ ? "would refuse {}" : "refused {}: mend and import again"),
                           count_of(refused_, "line")));
    return refused_ > 0 ? 1 : 0;
  }

 private:
  void extend_line(std::string_view piece) {
    too_long_ = too_long_ || line_.size() + piece.size() > longest_line_;
    too_long_ ? line_.clear() : void(line_ += piece);
  }

  // A line that is too long is sent blank, so that the numbers stay right.
  void end_line() {
    if (std::exchange(too_long_, false)) {
      send();
      ++refused_;
      show_problem(lines_ + 1, "too long for a message of max_message_size");
    }
    batch_.append(twins_.tell_apart(line_)).push_back('\n');
    line_.clear();
    ++lines_;
    if (batch_.size() >= kBatchBytes) send();
  }

  void send() {
    http::Pairs query = command_.query;
    query.emplace_back("first_line", std::to_string(std::exchange(lines_sent_, lines_) + 1));
    const json::object answer = ask(command_, {"POST", "import", query, std::exchange(batch_, "")});
    imported_ += number_of(answer.at("imported"));
    already_stored_ += number_of(answer.at("already_stored"));
    already_due_ += number_of(answer.at("already_due"));
    refused_ += number_of(answer.at("refused"));
    for (const json::value& problem : answer.at("problems").as_array())
      show_problem(number_of(problem.at("line")), text_of(problem.at("error")));
    progress_.show(fmt::format("{} lines so far", lines_));
  }

  void show_problem(std::int64_t line, std::string_view error) {
    if (++problems_ > kMaxProblemsShown) return;
    progress_.clear();
    complain(fmt::format("{}: line {}: {}", name_, line, error));
  }

  const Command& command_;
  std::string name_;
  std::size_t longest_line_ = 0;
  bool dry_run_ = false, too_long_ = false;
  std::string line_, batch_;
  http::Twins twins_;
  std::int64_t lines_ = 0, lines_sent_ = 0;
  std::int64_t imported_ = 0, already_stored_ = 0, already_due_ = 0, refused_ = 0, problems_ = 0;
  Progress progress_;
};

std::array<char, PATH_MAX> draft_path;

void remove_when_interrupted(const std::string& path) {
  path.copy(draft_path.data(), draft_path.size() - 1);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    const auto before = std::signal(number, [](int caught) {
      unlink(draft_path.data());
      std::signal(caught, SIG_DFL);
      std::raise(caught);
    });
    if (before == SIG_IGN) std::signal(number, SIG_IGN);  // as under nohup
  }
}

}  // namespace

int export_messages(const Command& command) {
  Exporter exporter;
  if (!command.offline) {
    call_daemon(command.settings, {.method = "GET", .path = "export", .query = command.query, .patient = true},
                [&](std::string_view piece, auto) { exporter.take(piece); });
    return exporter.finish();
  }
  if (!command.query.empty()) throw std::runtime_error("export --offline takes no filters");
  if (!command.settings.postgres_url.empty() && !has_sqlite_file(command.settings))
    throw std::runtime_error("export --offline reads a SQLite store: for PostgreSQL, export from any running tarry");
  store::salvage_sqlite(
      command.settings.data_dir, [&](const store::Message& message) { exporter.take(http::write_line(message)); },
      [&](const std::string& what) { exporter.skip(what); });
  return exporter.finish();
}

int import_messages(const Command& command) {
  SavedText file(command.argument);
  Importer importer(command, file.name());
  try {
    for (std::string piece; !(piece = file.read()).empty();) importer.take(piece);
    importer.finish();
  } catch (const std::exception&) {
    importer.report();
    throw;
  }
  return importer.report();
}

int backup(const Command& command) {
  namespace fs = std::filesystem;
  const fs::path path = command.argument;
  if (path.empty() || path == "-" || (fs::exists(path) && !fs::is_regular_file(path)))
    throw std::runtime_error("a backup must go to a regular file, which \"" + command.argument + "\" is not");
  std::error_code absent;
  if (fs::equivalent(path, command.settings.data_dir / store::kSqliteFile, absent))
    throw std::runtime_error(command.argument + " is the store itself");

  http::PrivateFile file(path);
  remove_when_interrupted(file.draft());
  Progress progress;
  progress.show("tarry is copying its store");
  std::int64_t written = 0;
  const auto sink = [&](std::string_view piece, std::optional<std::uint64_t> total) {
    file.write(piece);
    written += std::ssize(piece);
    progress.show(readable_size(written) + " of " + readable_size(static_cast<std::int64_t>(total.value_or(0))));
  };
  call_daemon(command.settings, {.method = "POST", .path = "backup", .patient = true}, sink);
  file.commit();
  progress.clear();
  print(fmt::format("wrote {} to {}\n", readable_size(written), printable(command.argument)));
  return 0;
}

}  // namespace tarry::cli
