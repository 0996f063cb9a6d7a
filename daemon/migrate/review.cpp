#include "daemon/migrate/review.hpp"

#include <fmt/format.h>

#include "config/router.hpp"
#include "daemon/migrate/permissions.hpp"
#include "daemon/migrate/stand_in.hpp"
#include "proto/bytes.hpp"

namespace tarry::migrate {
namespace {

std::string describe_exchange(const Name& name) {
  return fmt::format("exchange '{}' in vhost '{}'", name.second, name.first);
}

std::string describe_in_vhost(Kind kind, const json::value& thing) {
  return fmt::format("{} in vhost '{}'", describe(kind, thing), text(thing, "vhost"));
}

// The API shows a void value, and bytes that are not text, as words that would be taken literally on the way back in.
bool is_garbled(const json::value& binding) {
  const auto garbled = [](const json::key_value_pair& argument) {
    const json::value& value = argument.value();
    return value.is_null() || value == "undefined" ||
           (value.is_string() && value.get_string().starts_with("Not UTF-8, base64 is: "));
  };
  return text(binding, "routing_key").starts_with("Not UTF-8") ||
         std::ranges::any_of(members(field(binding, "arguments")), garbled);
}

// In the API's paths, these mean "here" and "one up".
bool has_dots_for_name(const json::value& thing) {
  return std::ranges::any_of(std::array{"name", "source", "destination", "routing_key"},
                             [&](const char* part) { return text(thing, part) == "." || text(thing, part) == ".."; });
}

bool has_number(const json::value& binding) {
  return std::ranges::any_of(members(field(binding, "arguments")),
                             [](const auto& argument) { return argument.value().is_number(); });
}

class Reviewer {
 public:
  Reviewer(const Plan& plan, const Topology& topology, const config::Settings& settings)
      : plan_(plan), topology_(topology), settings_(settings), router_(settings.routes) {
    for (const json::value& connection : topology.connections)
      if (!field(connection, "client_properties", "proxied_by").is_string() &&
          text(connection, "client_properties", "product") != "tarry" &&
          !text(connection, "protocol").starts_with("Direct"))
        direct_[text(connection, "name")] = &connection;
  }

  Review run(const Sidecar* sidecar, const std::string& administrator) && {
    check_broker();
    if (sidecar) check_sidecar(*sidecar);
    for (const Change& change : plan_.changes) {
      check_name(change.kind, change.before);
      if (change.kind == Kind::kQueue) check_queue(change.before, sidecar && sidecar->has_peers, administrator);
      if (change.kind == Kind::kExchange || change.kind == Kind::kQueue) check_recreation(change, administrator);
      if (change.kind == Kind::kPermission)
        note(
            "An application that starts after tarry has its inlets, and before --apply has granted the permissions "
            "above, gets 403. Add the inlets just before --apply.");
      if (change.kind == Kind::kShovel && !field(change.before, "value", "src-exchange").is_null())
        refuse("The {} would lose what its temporary queue holds when it restarts. Give it a src-queue.",
               describe_in_vhost(Kind::kShovel, change.before));
      if (change.kind == Kind::kPolicy || change.kind == Kind::kExchange) check_federation(change);
    }
    if (plan_.direction == Direction::kToPlugin) return std::move(review_);
    for (const auto& [exchange, type] : plan_.delayed) check_delayed(exchange);
    for (const Name& exchange : plan_.inlets) check_inlet(exchange);
    for (const json::value& shovel : plan_.remote_shovels)
      note("The {} seems to publish to another broker, and is left alone. If that is this one, point it at the inlet.",
           describe_in_vhost(Kind::kShovel, shovel));
    find_direct_publishers();
    return std::move(review_);
  }

 private:
  template <typename... Values>
  void refuse(fmt::format_string<Values...> format, Values&&... values) {
    add(review_.obstacles, fmt::format(format, std::forward<Values>(values)...));
  }
  template <typename... Values>
  void note(fmt::format_string<Values...> format, Values&&... values) {
    add(review_.notes, fmt::format(format, std::forward<Values>(values)...));
  }
  static void add(std::vector<std::string>& lines, std::string line) {
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }

  void need(std::string_view who, const std::string& user, std::initializer_list<std::string_view> rights,
            const Name& name) {
    std::vector<std::string_view> lacking;
    std::ranges::copy_if(rights, std::back_inserter(lacking),
                         [&](std::string_view right) { return lacks(topology_, user, right, name); });
    if (!lacking.empty())
      refuse("{} '{}' needs {} permission on '{}' in vhost '{}'.", who, user, fmt::join(lacking, ", "), name.second,
             name.first);
  }

  void check_name(Kind kind, const json::value& thing) {
    if (has_dots_for_name(thing))
      refuse("The management API cannot name the {}, because of its dots. Remove it meanwhile.",
             describe_in_vhost(kind, thing));
  }

  void check_broker() {
    for (const json::value& node : topology_.nodes)
      if (field(node, "running") == false) refuse("Node {} is down. Start it.", text(node, "name"));
    const json::array types = items(field(topology_.overview, "exchange_types"));
    if (plan_.direction == Direction::kToPlugin &&
        std::ranges::none_of(types, [](const json::value& type) { return text(type, "name") == kPluginType; }))
      refuse("The plugin is not enabled. Enable it on every node.");
  }

  void check_sidecar(const Sidecar& sidecar) {
    if (plan_.direction == Direction::kToPlugin) {
      if (sidecar.rewrite_declares)
        note("Set rewrite_declares: false, or tarry will refuse declares of the plugin's exchanges.");
      return;
    }
    for (const Name& exchange : plan_.inlets) {
      const auto inlet = sidecar.inlets.find(exchange);
      if (inlet == sidecar.inlets.end())
        refuse("tarry has no inlet for {}. Give it the configuration above, and reload it.",
               describe_exchange(exchange));
      else if (!inlet->second)
        refuse("The inlet of {} is not ready. tarry's log says why.", describe_exchange(exchange));
    }
  }

  void check_delayed(const Name& name) {
    need("tarry's account", settings_.upstream.front().user, {"write"}, name);
    if (const config::Route* route = router_.find(name.first, name.second, "", true); route && !route->hold)
      refuse("Route '{}' has hold: false for {}, which would then deliver at once. Remove that route.", route->name,
             describe_exchange(name));
  }

  // A link restarts when its exchange or policy changes, and deletes its queue upstream. It cannot be pointed at an
  // inlet, since it asks upstream only for what the bindings of its own exchange match.
  void check_federation(const Change& change) {
    const json::value policy = change.kind == Kind::kPolicy ? change.before : policy_of(change.before);
    for (const auto& setting : members(field(policy, "definition")))
      if (setting.key().starts_with("federation-upstream") && !text(policy, "apply-to").ends_with("queues"))
        refuse(
            "A change to the {} would restart the federation of policy '{}', which drops messages. Replace that "
            "by a shovel, or pause the upstream's publishers and take the federation off meanwhile.",
            describe_in_vhost(change.kind, change.before), text(policy, "name"));
  }

  void check_inlet(const Name& exchange) {
    const Name inlet{exchange.first, config::inlet_of(exchange.second)};
    if (config::expired_queue_of(inlet.second).size() > proto::kMaxShortText)
      refuse("The name of the {} is too long for it to have an inlet.", describe_exchange(exchange));
    for (const std::string& name : {inlet.second, config::expired_queue_of(inlet.second)})
      need("tarry's account", settings_.upstream.front().user, {"configure", "write", "read"}, {inlet.first, name});
    for (const json::value& permission : topology_.permissions)
      if (text(permission, "vhost") == inlet.first && !allows(permission, "write", inlet.second).has_value())
        note("If user '{}' may write to {}, let it write to '{}' too. Its pattern cannot be judged here.",
             text(permission, "user"), describe_exchange(exchange), inlet.second);
    for (const json::value& policy : topology_.operator_policies)
      if (reaches_inlet(policy, exchange) && drops_messages(policy))
        note("The operator {} can make the inlet '{}' drop messages while tarry is down. Narrow its pattern.",
             describe_in_vhost(Kind::kPolicy, policy), inlet.second);
    note("Users from LDAP or OAuth 2 who may write to an exchange with an inlet need that right on the inlet too.");
  }

  void check_queue(const json::value& queue, bool other_sidecars, const std::string& administrator) {
    const std::string what = describe_in_vhost(Kind::kQueue, queue);
    if (field(queue, "exclusive") == true || field(queue, "auto_delete") == true)
      refuse(
          "The {} is exclusive or auto-delete, so only its application can recreate it. Stop all that use it, and "
          "start them again {}.",
          what,
          plan_.direction == Direction::kToTarry ? "through tarry, with the configuration above" : "on the broker");
    if (other_sidecars)
      refuse("Only this sidecar's clients can wait while a queue is recreated. Stop the other sidecars meanwhile.");
    for (const json::value& consumer : topology_.consumers)
      if (const std::string connection = text(consumer, "channel_details", "connection_name");
          name_of(field(consumer, "queue")) == name_of(queue) && direct_.contains(connection))
        refuse("The {} has a consumer on {}, which does not go through tarry. Point it at tarry.", what, connection);
    note("The messages in a queue that is recreated start their time to live again, if they have one.");
    for (const json::value& user : topology_.users)
      if (text(user, "name") == administrator && !has_tag(user, "impersonator"))
        note("If a message in such a queue has a user_id, user '{}' needs the impersonator tag.", administrator);
    check_feeders(queue);
  }

  // What the default exchange gets for a queue in the moment that it does not exist is dropped.
  void check_feeders(const json::value& queue) {
    const auto [vhost, name] = name_of(queue);
    const auto refuse_for = [&](Kind kind, const json::value& feeder, std::string_view cure) {
      refuse("The {} feeds the {} by its name, which loses messages while that is recreated. {}",
             describe(kind, feeder), describe_in_vhost(Kind::kQueue, queue), cure);
    };
    for (const json::value& shovel : topology_.parameters)
      if (text(shovel, "vhost") == vhost && text(shovel, "value", "dest-queue") == name)
        refuse_for(Kind::kShovel, shovel, "Remove it meanwhile.");
    for (const json::value& other : topology_.queues) {
      const auto setting = [&](const std::string& key) {
        const json::value& argument = field(other, "arguments", "x-" + key);
        return argument.is_null() ? field(policy_of(other), "definition", key) : argument;
      };
      if (text(other, "vhost") == vhost && number(other, "messages") > 0 && setting("dead-letter-exchange") == "" &&
          setting("dead-letter-routing-key") == name.c_str())
        refuse_for(Kind::kQueue, other, "Let it run empty first.");
    }
    note("Nothing may publish to a queue by its name, past tarry, while that queue is recreated.");
  }

  json::value policy_of(const json::value& thing) const {
    const auto policy =
        std::ranges::find(topology_.policies, Name(text(thing, "vhost"), text(thing, "policy")), name_of);
    return policy == topology_.policies.end() ? nullptr : *policy;
  }

  void check_recreation(const Change& change, const std::string& administrator) {
    const Name name = name_of(change.before);
    const auto need_all = [&](const std::string& thing) {
      need("The management user", administrator, {"configure", "write", "read"}, {name.first, thing});
    };
    need_all(name.second);
    need_all(stand_in_name(change.kind, change.before));
    for (const char* pointer : {"x-dead-letter-exchange", "alternate-exchange"})
      if (const std::string exchange = text(change.after, "arguments", pointer); !exchange.empty()) need_all(exchange);
    for (const json::value& binding : topology_.bindings) {
      if (text(binding, "vhost") != name.first || text(binding, "source").empty()) continue;
      const bool inbound = text(binding, "destination") == name.second;
      if (inbound) need_all(text(binding, "source"));
      if (!inbound && text(binding, "source") != name.second) continue;
      if (change.kind == Kind::kQueue) check_name(Kind::kBinding, binding);
      if (has_number(binding))
        note(
            "The {} has a number, which the management API stores in 64 bits. A client that sends fewer can no longer "
            "unbind it.",
            describe_in_vhost(Kind::kBinding, binding));
      if (is_garbled(binding))
        refuse("The {} has a void or binary value, which the management API cannot copy. Remove it meanwhile.",
               describe_in_vhost(Kind::kBinding, binding));
    }
  }

  // The broker does not say to which exchange a connection publishes, so each that may write to a delayed one counts.
  void find_direct_publishers() {
    const bool counted = text(topology_.overview, "rates_mode") != "none";
    std::map<std::string, std::int64_t> published;
    for (const json::value& channel : topology_.channels)
      published[text(channel, "connection_details", "name")] += number(channel, "message_stats", "publish");
    for (const auto& [name, connection] : direct_) {
      const std::string user = text(*connection, "user"), vhost = text(*connection, "vhost");
      const auto may_write = [&](const auto& delayed) {
        return delayed.first.first == vhost && !lacks(topology_, user, "write", delayed.first);
      };
      const auto count = published.find(name);
      const bool known = counted && count != published.end();
      if ((known && count->second == 0) || std::ranges::none_of(plan_.delayed, may_write)) continue;
      const std::string label = text(*connection, "client_properties", "connection_name");
      review_.direct_publishers.push_back(fmt::format(
          "{}{}, user '{}', vhost '{}', {}: {}", name, label.empty() ? "" : " (" + label + ")", user, vhost,
          text(*connection, "protocol"), known ? fmt::format("{} published", count->second) : "may publish"));
    }
  }

  const Plan& plan_;
  const Topology& topology_;
  const config::Settings& settings_;
  config::Router router_;
  std::map<std::string, const json::value*> direct_;  // the connections that do not cross tarry, by name
  Review review_;
};

}  // namespace

Review review(const Plan& plan, const Topology& topology, const Sidecar* sidecar, const config::Settings& settings,
              const std::string& administrator) {
  return Reviewer(plan, topology, settings).run(sidecar, administrator);
}

}  // namespace tarry::migrate
