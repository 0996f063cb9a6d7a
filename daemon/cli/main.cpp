// The command line: its verbs and flags.
#include <unistd.h>

#include <CLI/CLI.hpp>
#ifdef TARRY_MIMALLOC
#include <mimalloc.h>
#endif

#include "config/load.hpp"
#include "daemon/cli/terminal.hpp"
#include "daemon/cli/verbs.hpp"
#include "daemon/daemon.hpp"
#include "daemon/process.hpp"
#include "daemon/version.hpp"

namespace tarry::cli {
namespace {

// A flag whose name, with _ for -, is that of a setting or of the API's parameter.
struct Flag {
  const char *name, *value, *help;

  std::string option() const {
    std::string text = std::string("--") + name;
    std::ranges::replace(text, '_', '-');
    return text;
  }
};

constexpr std::array<Flag, 4> kSettings{{
    {"listen", "HOST:PORT", "Where AMQP clients connect"},
    {"upstream", "URL", "The broker, with tarry's own account"},
    {"http", "HOST:PORT", "Where the API, metrics and dashboard are"},
    {"data_dir", "DIR", "Where the store and the API's token are"},
}};

constexpr Flag kVhost{"vhost", "NAME", "Only this vhost"};
constexpr Flag kExchange{"exchange", "NAME", "Only this exchange; '' is the default exchange"};
constexpr std::array<Flag, 11> kFilters{{
    {"id", "ID", "Only the message with this x-delay-id"},
    kVhost,
    kExchange,
    {"routing_key", "KEY", "Only this routing key"},
    {"key", "KEY", "Only this x-delay-key"},
    {"state", "STATE", "Only pending, retrying, in_flight or parked"},
    {"due_before", "TIME", "Only if due before: 2030-05-17T09:30:00Z, 10m, -1h or now"},
    {"due_after", "TIME", "Only if due then or later"},
    {"message_id", "ID", "Only this message_id property (scans)"},
    {"header", "NAME=VALUE", "Only with this header; may be repeated (scans)"},
    {"body_contains", "TEXT", "Only if the body has this text (scans)"},
}};

// An error quotes the arguments that are not known, and a URL among them may hold a password.
std::string without_logins(std::string text) {
  const std::size_t start = text.find("://"), end = text.rfind('@');
  return end == std::string::npos || start > end ? text : text.replace(start, end - start, "://...");
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string("tarry ") + kVersion);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(32);
    add_daemon_verbs();
    add_message_verbs();
    add_transfer_verbs();
    add_migrate_verb();
    for (CLI::App* verb : app_.get_subcommands({})) add_settings(verb);
    for (char** entry = environ; *entry; ++entry) {
      const std::string_view text = *entry;
      sources_.environment.emplace(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
    }
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& asked) {
      return app_.exit(asked);
    } catch (const CLI::ParseError& error) {
      complain(without_logins(error.what()));
      complain("Run with --help for more.");
      return 2;
    }
    if (app_.get_subcommands().empty()) {
      std::fputs(app_.help().c_str(), stderr);
      return 2;
    }
    command_.verb = app_.get_subcommands().front()->get_name();
    if (command_.verb != "run") command_.settings = config::load(sources_);
    const int status = actions_.at(command_.verb)(command_);
    flush_output();
    return status;
  }

 private:
  using Action = std::function<int(const Command&)>;

  void add_daemon_verbs() {
    const auto serve = [this](const Command&) {
      run_daemon([this] { return config::load(sources_); }, paused_);
      return 0;
    };
    add("run", "Run the daemon in the foreground", serve)
        ->add_flag("--paused", paused_, "Start with release paused, as after a restore");
    CLI::App* checking = add("check", "Check the configuration", check);
    CLI::Option* upstream_too = checking->add_flag("--upstream-too", command_.upstream_too,
                                                   "Also check the store, the broker, the login and its rights");
    checking
        ->add_option("--exchange", command_.exchanges, "An exchange that tarry's account may write to, if it has few")
        ->type_name("NAME")
        ->needs(upstream_too)
        ->check([](const std::string& name) { return name.size() > 255 ? "a name is at most 255 bytes" : ""; });
    with_json(add("status", "Show what is held, and the state of broker and disk", status));
  }

  void add_message_verbs() {
    with_filters(with_json(add("list", "List messages in due order", list)))
        ->add_option_function<std::int64_t>(
            "--limit", [this](std::int64_t most) { command_.limit = most; },
            "At most this many; 0 for all. Default: 100, or all with --json")
        ->check(CLI::Range(std::int64_t{0}, INT64_MAX).description(""))
        ->type_name("N");
    with_json(add("show", "Show one message, with its headers and body", show))
        ->add_option("ID", command_.argument, "Its x-delay-id")
        ->required();
    add_edit("cancel", "Remove the messages that match");
    add_edit("release", "Send the messages that match now");
    add_parameter(add_edit("reschedule", "Move the messages that match to another time"),
                  {"to", "TIME", "The new due time: 2030-05-17T09:30:00Z, or from now, as 10m"})
        ->required();
    for (CLI::App* verb : {with_json(add("pause", "Stop release, for all or one exchange", pause)),
                           with_json(add("resume", "Lift the pauses, for all or one exchange", resume))})
      for (const Flag& flag : {kVhost, kExchange}) add_parameter(verb, flag);
  }

  void add_transfer_verbs() {
    with_filters(add("export", "Write messages to standard output as JSON Lines", export_messages))
        ->add_flag("--offline", command_.offline, "Read a stopped or damaged SQLite store");
    CLI::App* importing = with_json(add("import", "Add the messages of an export", import_messages));
    importing->add_option("FILE", command_.argument, "- reads standard input")->required();
    add_switch(importing, {"dry_run", "", "Only check the file"});
    add("backup", "Copy the running SQLite store", backup)
        ->add_option("FILE", command_.argument, "Written with mode 0600")
        ->required();
    add("move-store", "Move a stopped SQLite store's messages into PostgreSQL", move_store);
  }

  void add_migrate_verb() {
    MigrateFlags& flags = command_.migrate;
    CLI::App* verb = add("migrate", "Plan or make the move from the delayed-message plugin", migrate_broker);
    CLI::Option* management =
        verb->add_option("--management", flags.management, "The broker's management API; may be given for each node")
            ->type_name("URL");
    const auto add_text = [&](const Flag& flag, std::string& value) {
      return verb->add_option(flag.option(), value, flag.help)->type_name(flag.value)->needs(management);
    };
    add_text({"management_password_file", "FILE", "Holds the password, in place of the URL's"}, flags.password_file);
    add_text({"management_ca", "FILE", "Trust this CA for https. Default: the system's"}, flags.ca);
    add_text({"rabbitmqctl", "COMMAND", "Runs rabbitmqctl, to move the plugin's waiting messages"}, flags.rabbitmqctl)
        ->check([](const std::string& command) { return command.empty() ? "the command is empty" : ""; });
    CLI::Option* apply = verb->add_flag("--apply", flags.apply, "Carry the plan out")->needs(management);
    verb->add_flag("--back", flags.back, "Return the topology to the plugin")->needs(management)->excludes(apply);
    CLI::Option* convert = verb->add_option("--convert", flags.convert,
                                            "Print a definitions file with its delayed exchanges made ordinary")
                               ->type_name("FILE")
                               ->excludes(management);
    verb->add_flag("--inlets", flags.inlets, "With --convert: also point at inlets what points into them")
        ->needs(convert);
    verb->callback([&flags] {
      if (flags.management.empty() && !flags.convert) throw CLI::RequiredError("--management or --convert");
    });
  }

  CLI::App* add(const std::string& verb, const std::string& help, Action action) {
    actions_[verb] = std::move(action);
    return app_.add_subcommand(verb, help)->group("Verbs");
  }

  CLI::App* add_edit(const std::string& name, const std::string& help) {
    CLI::App* verb = with_filters(with_json(add(name, help, edit)));
    add_switch(verb, {"all", "", "Every message, if there is no filter"});
    add_switch(verb, {"dry_run", "", "Only say how many would change"});
    return verb;
  }

  void add_switch(CLI::App* verb, const Flag& flag) {
    verb->add_flag_callback(flag.option(), [this, flag] { command_.query.emplace_back(flag.name, "true"); }, flag.help);
  }

  CLI::App* with_json(CLI::App* verb) {
    verb->add_flag("--json", command_.json, "Print JSON, one object a line");
    return verb;
  }

  CLI::App* with_filters(CLI::App* verb) {
    for (const Flag& flag : kFilters) add_parameter(verb, flag)->group("Filters");
    return verb;
  }

  // Every value goes to the API as it was typed, empty or repeated too, and is judged there.
  CLI::Option* add_parameter(CLI::App* verb, const Flag& flag) {
    const auto pass_on = [this, flag](const CLI::results_t& values) {
      for (const std::string& value : values) command_.query.emplace_back(flag.name, value);
      return true;
    };
    return verb->add_option(flag.option(), pass_on, flag.help)->type_name(flag.value)->take_all();
  }

  void add_settings(CLI::App* verb) {
    const auto add_text = [verb](const Flag& flag, const std::function<void(const std::string&)>& set) {
      verb->add_option_function(flag.option(), set, flag.help)->type_name(flag.value)->group("Settings");
    };
    add_text({"config", "FILE", "Default: /etc/tarry/tarry.yaml if it exists"},
             [this](const std::string& file) { sources_.file = file; });
    for (const Flag& flag : kSettings)
      add_text(flag, [this, flag](const std::string& value) { sources_.flags[flag.name] = value; });
  }

  CLI::App app_{"Delayed messaging for RabbitMQ", "tarry"};
  std::map<std::string, Action> actions_;
  config::Sources sources_;
  Command command_;
  bool paused_ = false;
};

}  // namespace
}  // namespace tarry::cli

int main(int argc, char** argv) {
#ifdef TARRY_MIMALLOC
  // Its operator new aborts, and calls no new-handler. This hook also hears of the C libraries' allocations.
  mi_register_error(
      [](int error, void*) {
        if (error == ENOMEM) tarry::exit_for_lack_of_memory();
      },
      nullptr);
#endif
  try {
    return tarry::cli::CommandLine().run(argc, argv);
  } catch (const std::exception& error) {
    tarry::cli::complain(error.what());
    return 1;
  }
}
