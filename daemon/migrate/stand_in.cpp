#include "daemon/migrate/stand_in.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "daemon/migrate/permissions.hpp"

namespace tarry::migrate {
namespace {

constexpr std::string_view kNote = "x-tarry-becomes";
constexpr int kBindAttempts = 5;

// Without what the API adds about a running exchange or queue.
json::value definition_of(const json::value& thing) {
  json::object definition;
  for (const char* key : {"vhost", "name", "type", "durable", "auto_delete", "internal", "arguments"})
    if (!field(thing, key).is_null()) definition[key] = field(thing, key);
  return definition;
}

}  // namespace

std::string stand_in_name(Kind kind, const json::value& thing) {
  const std::string name = text(thing, "name");
  return fmt::format("{}{}.{:016x}", kStandIn, plural(kind), XXH3_64bits(name.data(), name.size()));
}

StandIn::StandIn(const Management& management, Kind kind, const json::value& target)
    : management_(management),
      kind_(kind),
      target_(definition_of(target)),
      vhost_(text(target, "vhost")),
      original_(text(target, "name")),
      name_(stand_in_name(kind, target)) {}

std::vector<StandIn> StandIn::left_behind(const Management& management, const Topology& topology) {
  std::vector<StandIn> found;
  for (const json::value& exchange : topology.exchanges) {
    const std::string note = text(exchange, "arguments", kNote);
    if (!is_stand_in(exchange) || note.empty()) continue;
    const json::value target = json::parse(note);
    for (const Kind kind : {Kind::kExchange, Kind::kQueue})
      if (Name(text(target, "vhost"), stand_in_name(kind, target)) == name_of(exchange))
        found.emplace_back(management, kind, target);
  }
  return found;
}

json::value StandIn::original() const { return management_.get({plural(kind_), vhost_, original_}); }

bool StandIn::is_target(const json::value& thing) const {
  const char* pointer = kind_ == Kind::kQueue ? "x-dead-letter-exchange" : "alternate-exchange";
  return field(thing, "type") == field(target_, "type") &&
         (kind_ == Kind::kQueue || field(thing, "internal") == field(target_, "internal")) &&
         field(thing, "arguments", pointer) == field(target_, "arguments", pointer);
}

json::object StandIn::policy_of(const json::value& thing) const {
  const std::string policy = text(thing, "policy");
  return policy.empty() ? json::object() : members(field(management_.get({"policies", vhost_, policy}), "definition"));
}

void StandIn::create_exchange(const std::string& type, json::object arguments) const {
  arguments[kNote] = json::serialize(target_);
  management_.define("exchanges", {json::object{{"vhost", vhost_},
                                                {"name", name_},
                                                {"type", type},
                                                {"durable", true},
                                                {"auto_delete", false},
                                                {"arguments", arguments}}});
}

void StandIn::impose_policy(const std::string& name, const json::object& definition) const {
  management_.put({"policies", vhost_, name_}, json::object{{"pattern", pattern_for(name)},
                                                            {"apply-to", plural(kind_)},
                                                            {"priority", INT32_MAX},
                                                            {"definition", definition}});
}

void StandIn::remove() const {
  if (kind_ == Kind::kQueue) management_.remove({"queues", vhost_, name_});
  management_.remove({"policies", vhost_, name_});
  management_.remove({"exchanges", vhost_, name_});
}

json::array StandIn::bindings_of(const std::string& name) const {
  json::array all;
  const auto add = [&](const Management::Path& path) {
    // Neither the default exchange's bindings nor those to the stand-in are the application's.
    for (const json::value& binding : items(management_.get(path))) {
      const std::string source = text(binding, "source"), destination = text(binding, "destination");
      const bool ours = kind_ == Kind::kQueue ? source == name_ : source == original_ && destination == name_;
      if (!source.empty() && !ours) all.push_back(binding);
    }
  };
  if (kind_ == Kind::kQueue) {
    add({"queues", vhost_, name, "bindings"});
  } else {
    add({"exchanges", vhost_, name, "bindings", "source"});
    add({"exchanges", vhost_, name, "bindings", "destination"});
  }
  return all;
}

json::array StandIn::copy_bindings(const std::string& from, const std::string& to) const {
  const std::string kind = kind_ == Kind::kQueue ? "queue" : "exchange";
  // A temporary queue may go between the two calls, and then its binding fails.
  for (int attempt = 1;; ++attempt) {
    json::array bindings = bindings_of(from), copies = bindings;
    for (json::value& copy : copies) {
      if (kind_ == Kind::kExchange && text(copy, "source") == from) copy.at("source") = to;
      if (text(copy, "destination_type") == kind && text(copy, "destination") == from) copy.at("destination") = to;
    }
    try {
      management_.define("bindings", copies);
      return bindings;
    } catch (const std::runtime_error&) {
      if (attempt == kBindAttempts) throw;
    }
  }
}

void unbind(const Management& management, const json::value& binding) {
  management.remove({"bindings", text(binding, "vhost"), "e", text(binding, "source"),
                     text(binding, "destination_type").substr(0, 1), text(binding, "destination"),
                     text(binding, "properties_key")});
}

}  // namespace tarry::migrate
