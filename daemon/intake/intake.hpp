// What becomes of a publish: a pure function of the publish, the routes and the time.
#pragma once

#include <variant>

#include "config/router.hpp"
#include "daemon/refusal.hpp"
#include "proto/content.hpp"
#include "proto/methods.hpp"
#include "store/store.hpp"

namespace tarry::intake {

struct Rules {
  config::Settings settings;
  config::Router router{settings.routes};
};

struct Publish {
  proto::Bytes vhost, exchange, routing_key;
  proto::ContentHeader header;
  bool to_delayed_exchange = false;
  bool overtaken = false;  // later publishes may have been taken before it
};

struct Pass {
  bool only_if_ordinary = false;  // on a delayed exchange it might be held
};

// A put, keep or cancel, complete but for its body.
struct Hold {
  store::Change change;
  bool held_before = false;
  bool plugin_would_pass = false;    // only x-delay holds it, on an ordinary exchange that has no route
  bool needs_reply_address = false;  // in place of its reply_to
};

using Decision = std::variant<Pass, Hold, Refusal>;

// `last_lane` is shared by the message if it fits, and replaced if not.
Decision decide(const Publish& publish, const Rules& rules, std::int64_t now_us,
                std::shared_ptr<const store::Lane>& last_lane);

// For a message read from a route's queue. There is nobody to refuse it to, so what cannot be held is parked.
// Its delay counts from `arrived_us`.
store::Change decide_queued(const Publish& publish, const config::Route& route, const config::Settings& settings,
                            std::int64_t arrived_us);

// Whether a message with these properties asks for a delay that tarry has not given it.
bool skipped_its_delay(proto::Bytes properties);

}  // namespace tarry::intake
