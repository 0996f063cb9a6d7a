// Moves a broker from the plugin to tarry, or back. Every run goes by what it finds there, so any can be repeated.
#include "daemon/cli/migrate.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <csignal>
#include <span>

#include "daemon/cli/saved_text.hpp"
#include "daemon/cli/terminal.hpp"
#include "daemon/cli/verbs.hpp"
#include "daemon/http/private_file.hpp"
#include "daemon/http/token.hpp"
#include "daemon/migrate/convert.hpp"
#include "daemon/migrate/recreate.hpp"
#include "daemon/migrate/sidecar.hpp"
#include "daemon/text.hpp"
#include "store/clock.hpp"

namespace tarry::cli {
namespace {

using namespace migrate;

constexpr std::size_t kMostDefinitionsBytes = 128 << 20;
constexpr std::chrono::seconds kHoldPlugin(60);

void say(const std::string& line) {
  print(printable(line) + "\n");
  flush_output();
}

std::int64_t total_of(const WaitingCounts& counts) {
  std::int64_t total = 0;
  for (const auto& [exchange, count] : counts) total += count;
  return total;
}

class Migration {
 public:
  explicit Migration(const Command& command) : settings_(command.settings), flags_(command.migrate) {
    for (const std::string& url : flags_.management)
      nodes_.emplace_back(url, settings_.upstream.front(), flags_.password_file, flags_.ca);
  }

  int show_plan() const {
    Topology topology = management().topology();
    std::vector<std::string> notes;
    for (const StandIn& stand_in : StandIn::left_behind(management(), topology))
      notes.push_back(fmt::format("A run was interrupted at {} in vhost '{}'. Run it again now: messages may wait.",
                                  describe(stand_in.kind(), stand_in.target()), stand_in.vhost()));
    std::optional<Sidecar> sidecar;
    try {
      sidecar = ask_sidecar(settings_);
    } catch (const std::runtime_error& error) {
      notes.emplace_back(error.what());
    }
    Findings findings = examine(std::move(topology), sidecar);
    findings.review.obstacles.insert(findings.review.obstacles.begin(), notes.begin(), notes.end());
    print_plan(findings);
    print("\nNothing was changed. --apply carries this out.\n");
    return 0;
  }

  int carry_out() {
    const Sidecar sidecar = ask_sidecar(settings_);
    lock();
    Topology topology = management().topology();
    if (finish_interrupted(topology)) topology = management().topology();
    const Findings findings = examine(std::move(topology), sidecar);
    print_plan(findings);
    if (!findings.review.obstacles.empty()) {
      for (const std::string& obstacle : findings.review.obstacles) complain(obstacle);
      throw std::runtime_error("no step was taken");
    }
    if (has_shell() && !flags_.back) require_same_broker(flags_.rabbitmqctl, management());
    say("");
    if (!findings.plan.changes.empty()) save_definitions();
    if (flags_.back)
      return_to_plugin(findings.plan);
    else
      leave_plugin(findings.plan, sidecar);
    return 0;
  }

 private:
  const Management& management() const { return nodes_.front(); }
  Direction direction() const { return flags_.back ? Direction::kToPlugin : Direction::kToTarry; }
  bool has_shell() const { return !flags_.rabbitmqctl.empty(); }

  Findings examine(Topology topology, const std::optional<Sidecar>& sidecar) const {
    Findings findings{std::move(topology)};
    findings.plan = make_plan(findings.topology, sidecar.value_or(Sidecar()), settings_, direction());
    findings.review =
        review(findings.plan, findings.topology, sidecar ? &*sidecar : nullptr, settings_, management().user());
    std::set<std::string> unasked;
    if (std::ranges::any_of(findings.plan.changes, &Change::swaps) && !flags_.back && !has_shell())
      for (const json::value& node : findings.topology.nodes) unasked.insert(text(node, "name"));
    findings.waiting = waiting_now([&](const std::string& node) { unasked.erase(node); });
    if (!unasked.empty())
      findings.review.obstacles.push_back(fmt::format(
          "The messages that wait on {} are not counted. Give --rabbitmqctl, or --management for each node.",
          fmt::join(unasked, ", ")));
    if (total_of(findings.waiting) > 0 && !has_shell() && !flags_.back)
      findings.review.notes.emplace_back(
          "--rabbitmqctl moves the waiting messages. Without it, exchanges are recreated only once none wait.");
    return findings;
  }

  // The management API counts only the messages of the node that answers, which `asked` is told of.
  WaitingCounts waiting_now(const std::function<void(const std::string&)>& asked = [](auto&) {}) const {
    if (has_shell()) return count_waiting(flags_.rabbitmqctl);
    WaitingCounts counts;
    std::set<std::string> seen;
    for (const Management& node : nodes_) {
      const std::string name = text(node.get({"overview"}), "node");
      if (!seen.insert(name).second) continue;
      asked(name);
      for (const json::value& exchange : items(node.get({"exchanges"})))
        if (const std::int64_t count = number(exchange, "messages_delayed")) counts[name_of(exchange)] += count;
    }
    return counts;
  }

  // It lasts until the program ends.
  void lock() const {
    const std::string path = http::token_file(settings_.data_dir);
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) throw std::system_error(errno, std::generic_category(), "cannot read " + path);
    if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      throw std::runtime_error("another tarry migrate is running");
  }

  void save_definitions() const {
    const auto path =
        settings_.data_dir / fmt::format("definitions-{}.json", format_rfc3339(store::system_clock_us() / 1000));
    http::PrivateFile file(path);
    file.write(management().definitions());
    file.commit();
    say("saved the broker's definitions in " + path.string());
  }

  bool finish_interrupted(const Topology& topology) const {
    const std::vector<StandIn> left = StandIn::left_behind(management(), topology);
    for (const StandIn& stand_in : left) {
      say(fmt::format("vhost '{}': take up the interrupted work on {}", stand_in.vhost(),
                      describe(stand_in.kind(), stand_in.target())));
      // An exchange that is still the old one may have taken messages since, so it waits for its turn in the plan.
      const json::value original = stand_in.original();
      if (stand_in.kind() == Kind::kExchange && !original.is_null() && !stand_in.is_target(original))
        stand_in.remove();
      else
        recreate(stand_in);
    }
    return !left.empty();
  }

  void recreate(const StandIn& stand_in) const {
    (stand_in.kind() == Kind::kQueue ? recreate_queue : recreate_exchange)({settings_, management()}, stand_in);
  }

  void apply(const Change& change) const {
    say(describe(change, direction()));
    if (change.kind == Kind::kQueue || change.kind == Kind::kExchange)
      return recreate(StandIn(management(), change.kind, change.after));
    if (change.kind != Kind::kBinding) return management().define(plural(change.kind), {change.after});
    Standstill standstill(settings_, text(change.before, "vhost"));
    standstill.stop_all();  // a message that met both bindings would come twice
    management().define("bindings", {change.after});
    unbind(management(), change.before);
  }

  void return_to_plugin(const Plan& plan) const {
    for (const Change& change : plan.changes) apply(change);
    say("Done. Before any application restarts, wait until tarry status shows no message unread in an inlet, take "
        "inlet: true out of tarry's routes, and reload it. Then point the applications at the broker, and keep tarry "
        "running until it holds nothing.");
  }

  void leave_plugin(const Plan& plan, const Sidecar& sidecar) const {
    const std::vector<Change>& changes = plan.changes;
    for (const auto& [exchange, type] : plan.delayed)
      if (!sidecar.delayed.contains(exchange)) remember_delayed(settings_, exchange, type);

    const auto swaps = std::ranges::find_if(changes, &Change::swaps);
    std::for_each(changes.begin(), swaps, [this](const Change& change) { apply(change); });
    if (swaps != changes.end()) {
      if (has_shell()) move_messages();
      require_empty_plugin();
      swap_exchanges({swaps, changes.end()});
    }
    if (has_shell() && move_messages().left > 0)
      throw std::runtime_error("the plugin still has messages: run this again");
    if (!make_plan(management().topology(), sidecar, settings_, direction()).changes.empty())
      throw std::runtime_error(
          "Applications have declared more of the plugin's things meanwhile. Remove rewrite_declares: false from "
          "tarry's configuration, reload it, and run this again.");
    say("Done. The broker has no exchange of the plugin's.");
    if (has_shell()) say("No message waits in the plugin, so it can be disabled.");
  }

  // By now nothing that is known leads into the plugin.
  void require_empty_plugin() const {
    const WaitingCounts waiting = waiting_now();
    for (const auto& [exchange, count] : waiting)
      complain(fmt::format("the plugin holds {} for exchange '{}' in vhost '{}'", count_of(count, "message"),
                           exchange.second, exchange.first));
    if (total_of(waiting) == 0) return;
    throw std::runtime_error(
        has_shell() ? "The exchanges are still the plugin's, since something publishes delayed messages past tarry, "
                      "and they would come at once. Point it at tarry or at an inlet, and run this again."
                    : "The exchanges are still the plugin's. Run this again with --rabbitmqctl to move its messages, "
                      "or once it has delivered them. If their number rises, something publishes past tarry.");
  }

  // A message that slips into the plugin now must not fall due while its exchange has no bindings.
  void swap_exchanges(std::span<const Change> changes) const {
    auto hold_again = std::chrono::steady_clock::now();
    for (const Change& change : changes) {
      if (has_shell() && std::chrono::steady_clock::now() >= hold_again) {
        hold_plugin(flags_.rabbitmqctl, kHoldPlugin);
        hold_again = std::chrono::steady_clock::now() + kHoldPlugin / 2;
      }
      apply(change);
    }
  }

  Moved move_messages() const {
    say("move the messages that wait in the plugin");
    Progress progress;
    Moved moved = move_waiting(settings_, flags_.rabbitmqctl, [&](const Moved& so_far) {
      progress.show(fmt::format("{} of {} waiting messages moved", so_far.moved, so_far.total));
    });
    progress.clear();
    if (moved.moved > 0) say(fmt::format("moved {}", count_of(moved.moved, "message")));
    if (moved.with_user_id > 0)
      say(fmt::format("{} of them have a user_id, and will be parked unless tarry's account has the impersonator tag",
                      moved.with_user_id));
    for (const std::string& problem : moved.problems) complain(problem);
    if (!moved.problems.empty())
      throw std::runtime_error("tarry refused messages, which stay in the plugin. Mend that, and run this again.");
    return moved;
  }

  const config::Settings& settings_;
  const MigrateFlags& flags_;
  std::vector<Management> nodes_;
};

int convert(const Command& command, const std::string& file) {
  SavedText saved(file);
  std::string text;
  for (std::string piece; !(piece = saved.read()).empty();)
    if (text.append(piece).size() > kMostDefinitionsBytes)
      throw std::runtime_error(file + ": larger than the limit of 128 MiB");
  Converted converted;
  try {
    converted = convert_definitions(text, command.settings, command.migrate.inlets);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(file + ": " + error.what());
  }
  print(converted.text);
  for (const std::string& warning : converted.warnings) complain(warning);
  return 0;
}

}  // namespace

int migrate_broker(const Command& command) {
  const MigrateFlags& flags = command.migrate;
  if (flags.convert) return convert(command, *flags.convert);
  std::signal(SIGPIPE, [](int) {});  // OpenSSL may write to a closed socket. A handler is not inherited by rabbitmqctl.
  Migration migration(command);
  return flags.apply || flags.back ? migration.carry_out() : migration.show_plan();
}

}  // namespace tarry::cli
