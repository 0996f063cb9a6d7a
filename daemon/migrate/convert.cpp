#include "daemon/migrate/convert.hpp"

#include <fmt/format.h>

#include <boost/json/parser.hpp>
#include <boost/json/serialize.hpp>

namespace tarry::migrate {
namespace {

std::runtime_error error_at(std::string_view text, std::size_t offset, const std::string& what) {
  return std::runtime_error(fmt::format("line {}: {}", std::ranges::count(text.substr(0, offset), '\n') + 1, what));
}

json::value parse(std::string_view text) {
  if (const std::size_t zero = text.find('\0'); zero < 4)
    throw error_at(text, 0, "the file seems to be in UTF-16: save it as UTF-8");
  json::parse_options options;
  options.allow_comments = options.allow_trailing_commas = true;
  json::parser parser({}, options);
  json::error_code error;
  const std::size_t offset = parser.write(text, error);
  if (!error) return parser.release();
  const std::string_view there =
      text.substr(offset, std::min<std::size_t>(text.find_first_of("\r\n", offset) - offset, 1));
  throw error_at(
      text, offset,
      fmt::format("not JSON in UTF-8: {}{}", error.message(), there.empty() ? "" : fmt::format(" at '{}'", there)));
}

void check(const json::value& definitions, std::string_view source) {
  const std::size_t start = source.find("\"exchanges\"");
  const json::value& exchanges = field(definitions, "exchanges");
  if (!exchanges.is_null() && !exchanges.is_array()) throw error_at(source, start, "\"exchanges\" must be a list");
  if (std::ranges::none_of(std::array{"exchanges", "queues", "vhosts", "users", "policies"},
                           [&](const char* kind) { return field(definitions, kind).is_array(); }))
    throw error_at(source, 0, "not a definitions file: expected an object with a list of \"exchanges\"");
  // The parser keeps no positions, so the nth delayed exchange is found as the nth mention of that type.
  std::size_t at = start;
  for (const json::value& exchange : items(exchanges)) {
    if (text(exchange, "type") != kPluginType) continue;
    at = source.find(fmt::format("\"{}\"", kPluginType), at + 1);
    if (text(exchange, "name").empty()) throw error_at(source, at, "this exchange has no name");
    if (const std::string type = text(exchange, "arguments", kDelayedType); type.empty() || type == kPluginType)
      throw error_at(source, at,
                     fmt::format("exchange '{}' needs an argument x-delayed-type, such as \"direct\" or \"topic\"",
                                 text(exchange, "name")));
  }
}

void write_indented(std::string& out, const json::value& value, std::size_t indent) {
  auto next = [&, first = true]() mutable {
    out += fmt::format("{}\n{:{}}", std::exchange(first, false) ? "" : ",", "", indent + 2);
  };
  if (value.is_object() && !value.get_object().empty()) {
    out += '{';
    for (const auto& [name, member] : value.get_object()) {
      next();
      out += json::serialize(name) + ": ";
      write_indented(out, member, indent + 2);
    }
    out += "\n" + std::string(indent, ' ') + "}";
  } else if (value.is_array() && !value.get_array().empty()) {
    out += '[';
    for (const json::value& item : value.get_array()) {
      next();
      write_indented(out, item, indent + 2);
    }
    out += "\n" + std::string(indent, ' ') + "]";
  } else {
    out += value.is_double() ? fmt::format("{:#}", value.get_double()) : json::serialize(value);
  }
}

// As tarry declares it, so that bindings to it can be loaded before tarry has run.
void add_inlet(json::object& definitions, const Name& exchange) {
  const std::string name = config::inlet_of(exchange.second);
  const auto add = [&](const char* kind, const char* key, json::object thing) {
    json::value& list = definitions[kind];
    if (!list.is_array()) list.emplace_array();
    for (const json::value& known : list.get_array())
      if (Name(text(known, "vhost"), text(known, key)) == Name(exchange.first, name)) return;
    thing[key] = name;
    if (!exchange.first.empty()) thing["vhost"] = exchange.first;  // one vhost's export names none
    thing.emplace("arguments", json::object());
    list.get_array().emplace_back(std::move(thing));
  };
  const json::object arguments{{"x-queue-type", "quorum"},       {"x-single-active-consumer", true},
                               {"x-overflow", "reject-publish"}, {"x-delivery-limit", 1'000'000'000},
                               {"x-dead-letter-exchange", name}, {"x-dead-letter-routing-key", "amq.tarry.expired"}};
  add("exchanges", "name", {{"type", "topic"}, {"durable", true}, {"auto_delete", false}});
  add("queues", "name", {{"durable", true}, {"auto_delete", false}, {"arguments", arguments}});
  add("bindings", "source", {{"destination", name}, {"destination_type", "queue"}, {"routing_key", "#"}});
}

}  // namespace

Converted convert_definitions(std::string_view text, const config::Settings& settings, bool with_inlets) {
  json::value definitions = parse(text);
  check(definitions, text);
  const auto list = [&](Kind kind) { return items(field(definitions, plural(kind))); };
  const Plan plan = make_plan({list(Kind::kExchange), list(Kind::kQueue), list(Kind::kBinding), list(Kind::kPolicy),
                               list(Kind::kShovel), list(Kind::kPermission)},
                              {}, settings, Direction::kToTarry);
  Converted converted;
  for (const Change& change : plan.changes) {
    json::array& things = definitions.at(plural(change.kind)).as_array();
    if (change.kind == Kind::kShield) {
      if (with_inlets) things.push_back(change.after);
      continue;
    }
    json::value& thing = *std::ranges::find(things, change.before);
    if (with_inlets) thing = change.after;
    for (const char* key : {"type", "internal"})
      if (field(thing, key) != field(change.after, key)) thing.at(key) = field(change.after, key);
    if (with_inlets || change.kind == Kind::kPermission) continue;
    for (const Name& exchange : change.into)
      converted.warnings.push_back(
          fmt::format("{} points into '{}', which will not delay what comes that way: add --inlets",
                      describe(change.kind, change.before), exchange.second));
  }
  for (const json::value& shovel : plan.remote_shovels)
    converted.warnings.push_back(describe(Kind::kShovel, shovel) +
                                 " publishes to a delayed exchange: if that is on this broker, point it at the inlet");
  if (with_inlets)
    for (const Name& exchange : plan.inlets) add_inlet(definitions.as_object(), exchange);
  write_indented(converted.text, definitions, 0);
  converted.text += '\n';
  return converted;
}

}  // namespace tarry::migrate
