#include "daemon/migrate/plugin_shell.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/crc.hpp>
#include <csignal>

#include "config/text.hpp"
#include "daemon/http/json.hpp"
#include "daemon/migrate/plugin_program.hpp"
#include "daemon/text.hpp"

namespace tarry::migrate {
namespace {

constexpr int kPatienceS = 300;
constexpr std::size_t kMaxLine = 1 << 20, kMaxRecord = 1 << 30, kMaxRemarks = 4096, kRemarksShown = 500;
constexpr std::string_view kMark = "tarry:";

// Each node compiles the program once, since interpreting it takes many times as long.
// `docker exec` passes an argument on as it is, and `ssh` through another shell. The first and last lines suit both:
// they are comments to Erlang, and quotes to a shell.
constexpr std::string_view kExpression = R"erlang(%'
{{ok, Tokens, _}} = erl_scan:string(base64:decode_to_string("{program}")),
Parse = fun Parse([]) -> [];
            Parse(Text) ->
              {{Form, [Dot | Rest]}} = lists:splitwith(fun(Token) -> element(1, Token) =/= dot end, Text),
              [element(2, erl_parse:parse_form(Form ++ [Dot])) | Parse(Rest)]
        end,
Load = fun(Node) ->
  rpc:call(Node, erlang, module_loaded, [{module}]) =:= true orelse begin
    {{ok, _, Code}} = rpc:call(Node, compile, forms, [[{{attribute, 1, module, {module}}} | Parse(Tokens)]]),
    rpc:call(Node, code, load_binary, [{module}, "tarry", Code])
  end,
  {module}
end,
(Load(node())):main(Load, [{requests}]).
%')erlang";

std::uint32_t checksum_of(std::string_view bytes) {
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return crc.checksum();
}

std::string expression_for(std::string_view requests) {
  return fmt::format(fmt::runtime(kExpression), fmt::arg("program", http::to_base64(kPluginProgram)),
                     fmt::arg("module", fmt::format("tarry_migrate_{:08x}", checksum_of(kPluginProgram))),
                     fmt::arg("requests", requests));
}

// The command, with its standard output and error. It keeps the terminal, where ssh and sudo ask for passwords.
class Child {
 public:
  Child(const std::string& command, std::string expression) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    std::array<int, 2> out{-1, -1}, err{-1, -1};
    int error = pipe2(out.data(), O_CLOEXEC) == 0 && pipe2(err.data(), O_CLOEXEC) == 0 ? 0 : errno;
    pipes_ = {{{out[0], POLLIN, 0}, {err[0], POLLIN, 0}}};
    posix_spawn_file_actions_adddup2(&actions, out[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, err[1], STDERR_FILENO);
    std::string shell = "sh", flag = "-c", script = std::string(config::trim(command)) + R"( eval "$1")";
    const std::array<char*, 6> words{shell.data(), flag.data(), script.data(), shell.data(), expression.data()};
    if (error == 0) error = posix_spawn(&pid_, "/bin/sh", &actions, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(out[1]);
    close(err[1]);
    if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run the --rabbitmqctl command");
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    for (const pollfd& pipe : pipes_) close(pipe.fd);
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) wait();
  }

  // Returns when standard output has ended. Standard error may stay open in a process that ssh leaves behind.
  void read(const std::function<void(std::string_view piece, bool is_error)>& take) {
    std::string buffer(64 << 10, '\0');
    for (;;) {
      const bool ended = pipes_[0].fd < 0;
      const int ready = poll(pipes_.data(), pipes_.size(), ended ? 0 : kPatienceS * 1000);
      if (ready == 0 && ended) return;
      if (ready == 0) throw std::runtime_error(fmt::format("--rabbitmqctl has printed nothing for {} s", kPatienceS));
      for (pollfd& pipe : pipes_) {
        if (ready < 0 || pipe.revents == 0) continue;
        const ssize_t size = ::read(pipe.fd, buffer.data(), buffer.size());
        if (size > 0) take({buffer.data(), static_cast<std::size_t>(size)}, &pipe != pipes_.data());
        if (size <= 0) close(std::exchange(pipe.fd, -1));
      }
    }
  }

  // Its exit status, as a shell gives it.
  int wait() {
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

 private:
  pid_t pid_ = 0;
  std::array<pollfd, 2> pipes_{};
};

// Picks the program's records out of what the command prints.
class Output {
 public:
  explicit Output(const OnRecord& on_record) : on_record_(on_record) {}

  void take(std::string_view piece) {
    for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos; piece.remove_prefix(end + 1)) {
      take_line(config::trim(line_ += piece.substr(0, end)));
      line_.clear();
    }
    line_ += piece;
    if (line_.size() > kMaxLine) throw garbled();
  }

  void remark(std::string_view text) { remarks_ += text.substr(0, kMaxRemarks - remarks_.size()); }

  void finish(int status) const {
    if (complete_) return;
    if (status == 0 && !stream_.empty()) throw garbled();
    throw std::runtime_error(
        fmt::format("the --rabbitmqctl command ended with status {} and no full answer{}", status, remarks()));
  }

 private:
  // On one line. Where rabbitmqctl goes on to repeat its arguments or to diagnose, it may show the Erlang cookie.
  std::string remarks() const {
    std::string text;
    for (const std::string_view line : config::split(remarks_, '\n')) {
      if (line.starts_with("Arguments given") || line.starts_with("DIAGNOSTICS")) break;
      if (!config::trim(line).empty()) text.append(text.empty() ? ": " : " ").append(config::trim(line));
    }
    return printable(text.substr(0, kRemarksShown));
  }

  static std::runtime_error garbled() {
    return std::runtime_error("the output of --rabbitmqctl is garbled: the command must pass it on unchanged");
  }

  void take_line(std::string_view line) {
    if (!line.starts_with(kMark)) return remark(std::string(line) + '\n');
    const auto bytes = http::from_base64(line.substr(kMark.size()));
    if (!bytes) throw garbled();
    std::string_view rest = stream_ += *bytes;
    while (rest.size() >= 8) {
      proto::Reader reader(rest);
      const std::uint32_t size = reader.u32(), checksum = reader.u32();
      if (size > kMaxRecord) throw garbled();
      if (size > reader.rest().size()) break;
      if (size == 0 || checksum_of(reader.rest().substr(0, size)) != checksum) throw garbled();
      take_record(proto::Reader(reader.take(size)));
      rest = reader.rest();
    }
    stream_.erase(0, stream_.size() - rest.size());
  }

  void take_record(proto::Reader record) {
    const char kind = record.number<char>();
    if (kind == 'e') throw std::runtime_error(printable(record.rest()));
    complete_ = kind == 'z';
    if (!complete_ && on_record_) on_record_(kind, record);
  }

  const OnRecord& on_record_;
  std::string line_, stream_, remarks_;
  bool complete_ = false;
};

}  // namespace

void ask_plugin(const std::string& rabbitmqctl, std::string_view requests, const OnRecord& on_record) {
  if (config::trim(rabbitmqctl).empty()) throw std::runtime_error("--rabbitmqctl is empty");
  Output output(on_record);
  Child child(rabbitmqctl, expression_for(requests));
  child.read([&](std::string_view piece, bool is_error) { is_error ? output.remark(piece) : output.take(piece); });
  output.finish(child.wait());
}

}  // namespace tarry::migrate
