#include "daemon/release/cure.hpp"

#include <fmt/core.h>

namespace tarry::release {

using proto::Reply;

bool refuses_vhost(const proto::Close& close) {
  return close.code == Reply::kNotAllowed && close.cause == proto::Method::kOpen &&
         close.text.find("connection limit") == std::string::npos;
}

// The cure comes first, since a reply text is cut at 255 bytes.
proto::Close with_cure(const proto::Close& refusal) {
  const std::size_t dash = refusal.text.find(" - ");
  const std::string detail = refusal.text.substr(dash == std::string::npos ? 0 : dash + 3);
  const auto say = [&](Reply code, const char* cure) {
    return proto::Close::because(code, fmt::format("tarry {}: {}", cure, detail), proto::Method::kPublish);
  };
  if (refuses_vhost(refusal))
    return say(Reply::kAccessRefused, "could not release this; give its upstream account permissions in this vhost");
  if (refusal.code == Reply::kAccessRefused && refusal.cause != proto::Method::kPublish)
    return say(refusal.code, "cannot log in to release this; correct the user or password of its upstream setting");
  if (refusal.code == Reply::kAccessRefused)
    return say(refusal.code, "could not release this; give its upstream account write permission");
  if (refusal.code == Reply::kPreconditionFailed && detail.starts_with("user_id"))
    return say(refusal.code, "could not release this; give its upstream account the impersonator tag");
  if (refusal.code == Reply::kNotFound)
    return say(refusal.code, "could not release this; declare the exchange that it goes to");
  if (refusal.code == Reply::kPreconditionFailed) return say(refusal.code, "could not release this");
  return say(Reply::kConnectionForced, "has lost its own connection to the broker; try again");
}

}  // namespace tarry::release
