// The verbs that look.
#include <fmt/format.h>

#include <boost/json/serialize.hpp>

#include "daemon/cli/answers.hpp"
#include "daemon/cli/terminal.hpp"
#include "daemon/text.hpp"

namespace tarry::cli {
namespace {

constexpr std::int64_t kRowsForPeople = 100;
constexpr std::int64_t kPageSize = 1000;
constexpr const char* kBodyBytesForPeople = "65536";

std::string readable_time(const json::value& time, const json::value& now) {
  if (time.is_null()) return "-";
  const std::string text = text_of(time);
  return fmt::format("{}Z ({})", text.substr(0, text.find('.')),
                     readable_distance(parse_rfc3339(text).value(), parse_rfc3339(text_of(now)).value()));
}

std::string with_error(const std::string& state, const json::value& part) {
  return part.at("error").is_null() ? state : state + ": " + text_of(part.at("error"));
}

std::string health_table(const json::object& status) {
  const json::value &broker = status.at("broker"), &store = status.at("store"), &disk = status.at("disk");
  const char* broker_state = broker.at("up") == false ? "DOWN" : broker.at("blocked") == true ? "BLOCKED" : "up";
  const char* store_state = store.at("readable") == false   ? ", NOT ANSWERING"
                            : store.at("writable") == false ? ", NOT WRITABLE"
                                                            : "";
  const std::string pauses = describe_pauses(status.at("pauses"));
  Table table("<<");
  table.add({"broker", with_error(broker_state, broker)});
  table.add({"store", with_error(fmt::format("{}, {}{}", text_of(store.at("kind")),
                                             readable_size(number_of(store.at("bytes"))), store_state),
                                 store)});
  table.add({"disk", readable_size(number_of(disk.at("free_bytes"))) + " free" +
                         (disk.at("low") == true ? ", BELOW min_free_disk" : "")});
  table.add({"clients", json::serialize(status.at("client_connections"))});
  table.add({"release", pauses.empty() ? "running" : "PAUSED for " + pauses});
  if (const std::int64_t stuck = number_of(status.at("total").at("stuck")))
    table.add({"stuck", count_of(stuck, "message") + " sent to queues that do not confirm"});
  for (const json::value& inlet : status.at("inlets").as_array())
    table.add({"inlet",
               fmt::format("of '{}' in vhost '{}': {}", text_of(inlet.at("exchange")), text_of(inlet.at("vhost")),
                           inlet.at("ready") == true ? count_of(number_of(inlet.at("waiting")), "message") + " unread"
                                                     : with_error("DOWN", inlet))});
  if (store.at("readable") == false) table.add({"last count", readable_time(status.at("counted"), status.at("now"))});
  return table.take();
}

std::string hindrances_of(const json::value& held) {
  const char* paused = held.at("paused") == true ? "paused" : "";
  if (held.at("stuck") == 0) return paused;
  return fmt::format("STUCK for {} s{}{}", number_of(held.at("stuck_ms")) / 1000, *paused ? ", " : "", paused);
}

std::string exchange_table(const json::object& status) {
  Table table("<<>>>><<");
  table.add({"VHOST", "EXCHANGE", "PENDING", "SIZE", "OVERDUE", "PARKED", "NEXT DUE"});
  const auto add = [&](const std::string& vhost, const std::string& exchange, const json::value& held,
                       const std::string& note) {
    table.add({vhost, exchange, json::serialize(held.at("pending")), readable_size(number_of(held.at("pending_bytes"))),
               json::serialize(held.at("overdue")), json::serialize(held.at("parked")),
               readable_time(held.at("next_due"), status.at("now")), note});
  };
  const json::array& exchanges = status.at("exchanges").as_array();
  for (const json::value& held : exchanges)
    add(text_of(held.at("vhost")), exchange_name(held.at("exchange")), held, hindrances_of(held));
  if (exchanges.size() > 1) add("total", "", status.at("total"), "");
  return exchanges.empty() ? "No messages are held.\n" : table.take();
}

std::vector<std::string> message_row(const json::value& message, const json::value& now) {
  return {
      text_of(message.at("id")),       readable_time(message.at("due"), now),        text_of(message.at("state")),
      text_of(message.at("vhost")),    exchange_name(message.at("exchange")),        text_of(message.at("routing_key")),
      text_of(message.at("key"), "-"), readable_size(number_of(message.at("size"))), text_of(message.at("last_error"))};
}

std::string message_table(const json::object& message) {
  Table table("<<");
  for (const char* name : {"id", "state", "waiting_for"}) table.add({name, text_of(message.at(name))});
  for (const char* name : {"accepted", "due"}) table.add({name, readable_time(message.at(name), message.at("now"))});
  for (const std::string_view name : {"vhost", "exchange", "routing_key", "key", "route"}) {
    const json::value& value = message.at(name);
    if (!value.is_null()) table.add({std::string(name), name == "exchange" ? exchange_name(value) : text_of(value)});
  }
  if (message.contains("to_exchange") && message.at("to_exchange") != message.at("exchange"))
    table.add({"to_exchange", exchange_name(message.at("to_exchange"))});
  if (message.contains("to_routing_key") && message.at("to_routing_key") != message.at("routing_key"))
    table.add({"to_routing_key", text_of(message.at("to_routing_key"))});
  table.add({"size", readable_size(number_of(message.at("size")))});
  if (message.at("attempts") != 0) {
    table.add({"scheduled", readable_time(message.at("scheduled"), message.at("now"))});
    table.add({"attempts", json::serialize(message.at("attempts"))});
  }
  for (const char* name : {"last_error", "properties_error"})
    if (const json::value* error = message.if_contains(name); error && error->is_string())
      table.add({name, text_of(*error)});
  if (message.contains("damaged")) table.add({"damaged", "its stored content fails its checksum"});
  return table.take();
}

void print_fields(const json::object& message, const char* name) {
  const json::value* fields = message.if_contains(name);
  if (!fields || fields->as_object().empty()) return;
  Table table("<<");
  for (const auto& [key, value] : fields->as_object()) {
    std::string text = value.is_string() ? text_of(value) : json::serialize(value);
    if (value.is_double()) text = fmt::to_string(value.get_double());
    table.add({"  " + std::string(key), text});
  }
  print(fmt::format("\n{}\n{}", name, table.take()));
}

void print_body(const json::object& message) {
  if (const json::value* encoded = message.if_contains("body_base64"))
    return print("\nbody, in base64\n" + text_of(*encoded) + "\n");
  if (!message.contains("body") || message.at("body") == "") return;
  print("\nbody\n");
  for (std::string_view rest = message.at("body").as_string(); !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    print("  " + printable(line) + "\n");
  }
}

}  // namespace

int status(const Command& command) {
  const json::object answer = ask(command, {"GET", "status"});
  if (command.json)
    print(http::json_line(answer));
  else
    print(health_table(answer) + (answer.at("counted").is_null() ? "" : "\n" + exchange_table(answer)));
  return 0;
}

int list(const Command& command) {
  const std::int64_t limit = command.limit.value_or(command.json ? 0 : kRowsForPeople);
  const std::int64_t wanted = limit == 0 ? INT64_MAX : limit;
  std::int64_t listed = 0, scanned = 0;
  Table table("<<<<<<<><");
  table.add({"ID", "DUE", "STATE", "VHOST", "EXCHANGE", "ROUTING KEY", "KEY", "SIZE", "LAST ERROR"});
  Progress progress;
  std::optional query = command.query;
  while (query && listed < wanted) {
    query->emplace_back("limit", std::to_string(std::min(kPageSize, wanted - listed)));
    const json::object answer = ask(command, {"GET", "messages", *query});
    progress.clear();
    const json::array& messages = answer.at("messages").as_array();
    for (const json::value& message : messages)
      command.json ? print(http::json_line(message)) : table.add(message_row(message, answer.at("now")));
    if (!command.json && !messages.empty()) print(table.take());
    listed += std::ssize(messages);
    scanned += number_of(answer.at("scanned"));
    query = next_query(command, answer);
    if (query && scanned > listed) progress.show(fmt::format("{} found among {} so far", listed, scanned));
  }
  progress.clear();
  if (listed == 0 && !command.json) print("No messages match.\n");
  if (query && !command.limit) complain(fmt::format("These are the first {}. For all, give --limit 0.", listed));
  return 0;
}

int show(const Command& command) {
  Call call{"GET", "messages/" + percent_encode(command.argument)};
  if (!command.json) call.query = {{"body_limit", kBodyBytesForPeople}};
  const json::object message = ask(command, call);
  if (command.json) {
    print(http::json_line(message));
    return 0;
  }
  print(message_table(message));
  print_fields(message, "properties");
  print_fields(message, "headers");
  print_body(message);
  if (const json::value* cut = message.if_contains("body_truncated"); cut && *cut == true)
    complain("This is only the start of the body. For all of it, give --json.");
  return 0;
}

}  // namespace tarry::cli
