// The verbs that steer.
#include <fmt/format.h>

#include "daemon/cli/answers.hpp"
#include "daemon/cli/terminal.hpp"
#include "daemon/text.hpp"

namespace tarry::cli {
namespace {

// Adds one call's counts to those of the calls before.
void add_up(json::object& total, const json::object& answer) {
  for (const auto& [name, value] : answer)
    total[name] = value.is_number() && total.contains(name) ? number_of(total[name]) + number_of(value) : value;
}

std::string describe_edit(const std::string& verb, const json::object& total) {
  const std::string done = verb == "cancel" ? "cancelled" : verb + "d";
  std::string text = fmt::format("{} {}", total.at("dry_run") == true ? "would " + verb : done,
                                 count_of(number_of(total.at("changed")), "message"));
  if (total.contains("due")) text += " to " + text_of(total.at("due"));
  text += "\n";
  const auto note = [&](const char* name, std::string_view what) {
    if (total.contains(name) && total.at(name) != 0)
      text += fmt::format("{}: {}\n", what, count_of(number_of(total.at(name)), "message"));
  };
  note("in_flight", "not " + done + ", being already on the way to the broker, or gone");
  note("already_due", "already due");
  note("paused", "held by a pause until `tarry resume`");
  return text;
}

}  // namespace

int edit(const Command& command) {
  json::object total;
  const auto report = [&] { print(command.json ? http::json_line(total) : describe_edit(command.verb, total)); };
  try {
    Progress progress;
    for (std::optional query = command.query; query;) {
      add_up(total, ask(command, {"POST", command.verb, *query}));
      query = next_query(command, total);
      if (query)
        progress.show(fmt::format("{} of {} so far", number_of(total["changed"]), number_of(total["scanned"])));
    }
  } catch (const std::exception& error) {
    if (total.empty()) throw;
    report();
    throw std::runtime_error(fmt::format("stopped part of the way, and the count may be short: {}", error.what()));
  }
  report();
  return 0;
}

int pause(const Command& command) {
  const json::object answer = ask(command, {"POST", "pause", command.query});
  print(command.json ? http::json_line(answer)
                     : fmt::format("release is paused for {}\nthis pause covers {} now\n",
                                   printable(describe_pauses(answer.at("pauses"))),
                                   count_of(number_of(answer.at("pending")), "pending message")));
  return 0;
}

int resume(const Command& command) {
  const json::object answer = ask(command, {"POST", "resume", command.query});
  if (command.json) {
    print(http::json_line(answer));
    return 0;
  }
  print(fmt::format("lifted {}\n", count_of(number_of(answer.at("lifted")), "pause")));
  if (const std::string wider = describe_pauses(answer.at("still_paused_by")); !wider.empty())
    print(fmt::format("still paused, by a wider pause: {}\n", printable(wider)));
  else if (const std::string others = describe_pauses(answer.at("pauses")); !others.empty())
    print(fmt::format("release stays paused for {}\n", printable(others)));
  return 0;
}

}  // namespace tarry::cli
