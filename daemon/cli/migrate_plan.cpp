#include <fmt/format.h>

#include <boost/json/serialize.hpp>

#include "config/text.hpp"
#include "daemon/cli/migrate.hpp"
#include "daemon/cli/terminal.hpp"
#include "daemon/text.hpp"

namespace tarry::cli {
namespace {

using namespace migrate;

std::string quoted(const std::string& text) { return json::serialize(json::value(text)); }

// YAML that works before, during and after the move, and on the way back.
std::string configuration_for(const Plan& plan) {
  std::string yaml = "rewrite_declares: false   # remove it after --apply\nroutes:\n";
  for (const auto& [name, type] : plan.delayed) {
    const bool inlet = plan.inlets.contains(name), deduplicates = type == "x-message-deduplication";
    const bool offer_drop = deduplicates || type == "fanout" || type == "topic" || type == "headers";
    const char* comment = inlet ? "" : "# ";
    if (inlet || offer_drop)
      yaml +=
          fmt::format("  {}- match: {{vhost: {}, exchange: {}}}\n", comment, quoted(name.first), quoted(name.second));
    if (inlet) yaml += "    inlet: true\n";
    if (offer_drop)
      yaml += fmt::format("  {}  {}unroutable: drop   # {}\n", comment, inlet ? "# " : "",
                          deduplicates ? "or duplicates are retried and parked" : "if it may have no listener");
  }
  return yaml + "  - hold: false   # the plugin's rule: x-delay counts on delayed exchanges only\n";
}

void print_lines(std::string_view title, const std::vector<std::string>& lines) {
  if (!lines.empty()) print(fmt::format("\n{}\n", title));
  for (const std::string& line : lines) print("  " + printable(line) + "\n");
}

void print_exchanges(const Findings& findings) {
  std::map<Name, std::int64_t> bindings;
  for (const json::value& binding : findings.topology.bindings)
    ++bindings[{text(binding, "vhost"), text(binding, "source")}];
  Table table("<<<<>><");
  table.add({"VHOST", "DELAYED EXCHANGE", "ROUTES AS", "NOW", "BINDINGS", "WAITING", "INLET"});
  for (const json::value& exchange : findings.topology.exchanges) {
    const Name name = name_of(exchange);
    const auto delayed = findings.plan.delayed.find(name);
    if (delayed == findings.plan.delayed.end()) continue;
    const auto waiting = findings.waiting.find(name);
    table.add({name.first, name.second, delayed->second, text(exchange, "type") == kPluginType ? "plugin" : "ordinary",
               std::to_string(bindings[name]), std::to_string(waiting == findings.waiting.end() ? 0 : waiting->second),
               findings.plan.inlets.contains(name) ? config::inlet_of(name.second) : "-"});
  }
  print(table.take());
}

}  // namespace

std::string describe(const Change& change, Direction direction) {
  std::vector<std::string> names;
  names.reserve(change.into.size());
  for (const Name& exchange : change.into)
    names.push_back("'" + (direction == Direction::kToTarry ? config::inlet_of(exchange.second) : exchange.second) +
                    "'");
  const std::string what = describe(change.kind, change.before), at = fmt::format("{}", fmt::join(names, " and "));
  const std::string where = "vhost '" + text(change.before, "vhost") + "': ";
  switch (change.kind) {
    case Kind::kShield:
      return fmt::format("{}add {}, so that no other policy limits that inlet's queues", where, what);
    case Kind::kPermission:
      return fmt::format("{}let {} write to {}", where, what, at);
    case Kind::kQueue:
      return fmt::format("{}recreate {} with its messages, to dead-letter into {}", where, what, at);
    case Kind::kExchange:
      return fmt::format(
          "{}recreate {} with its bindings, as {}{}{}", where, what, text(change.after, "type"),
          field(change.before, "internal") == field(change.after, "internal") ? "" : " and no longer internal",
          at.empty() ? "" : " with the alternate exchange " + at);
    default:
      return fmt::format("{}point {} at {}", where, what, at);
  }
}

void print_plan(const Findings& findings) {
  const Plan& plan = findings.plan;
  if (plan.delayed.empty())
    print("The broker has no delayed exchange.\n");
  else
    print_exchanges(findings);
  std::vector<std::string> steps;
  steps.reserve(plan.changes.size());
  for (const Change& change : plan.changes) steps.push_back(describe(change, plan.direction));
  print_lines("Steps:", steps);
  print_lines("These connections do not cross tarry. Delayed messages from them must go through tarry or to an inlet:",
              findings.review.direct_publishers);
  if (plan.direction == Direction::kToTarry) {
    const std::string yaml = configuration_for(plan);
    const auto lines = config::split(config::trim(yaml), '\n');
    print_lines("The configuration to use:", {lines.begin(), lines.end()});
  }
  print_lines("Notes:", findings.review.notes);
  print_lines("To be put right first:", findings.review.obstacles);
}

}  // namespace tarry::cli
