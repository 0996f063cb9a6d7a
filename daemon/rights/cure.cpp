#include "daemon/rights/cure.hpp"

#include <fmt/core.h>

#include "daemon/upstream/replies.hpp"

namespace tarry::rights {

using proto::Reply;

// The cure comes first, since a reply text is cut at 255 bytes.
Refusal with_cure(const proto::Close& why) {
  const proto::Bytes detail = upstream::detail_of(why);
  const auto say = [&](Reply code, const char* cure, Reason reason = Reason::kOwnAccount) {
    return Refusal::of_publish(reason, fmt::format("tarry {}: {}", cure, detail), code);
  };
  if (upstream::is_channel_limit(why) || upstream::is_connection_limit(why))
    return say(Reply::kPreconditionFailed,
               "cannot check this publish, since the broker is full; raise its limit or try again later",
               Reason::kBrokerFull);
  if (upstream::refuses_vhost(why))
    return say(Reply::kAccessRefused, "could not release this; give its upstream account permissions in this vhost");
  if (upstream::refuses_user_id(why))
    return say(why.code, "could not release this; give its upstream account the impersonator tag");
  if (why.code == Reply::kAccessRefused && (why.cause != proto::Method::kPublish || upstream::depends_on_login(why)))
    return say(why.code, "cannot log in to release this; correct the user or password of its upstream setting");
  if (why.code == Reply::kAccessRefused)
    return say(why.code, "could not release this; give its upstream account write permission");
  if (why.code == Reply::kNotFound)
    return say(why.code, "could not release this; declare the exchange that it goes to");
  if (why.code == Reply::kPreconditionFailed) return say(why.code, "could not release this");
  if (upstream::blames_content(why) && why.cause != proto::Method::kOpen)
    return say(Reply::kPreconditionFailed,
               "could not release this; the broker closes the connection when asked about it");
  return say(Reply::kConnectionForced, "has lost its own connection to the broker; try again", Reason::kNoAnswer);
}

}  // namespace tarry::rights
