// What the broker means by a close, where its code alone does not say. These go by RabbitMQ's texts.
#pragma once

#include "proto/methods.hpp"

namespace tarry::upstream {

inline bool says(const proto::Close& close, proto::Reply code, proto::Bytes words) {
  return close.code == code && close.text.find(words) != std::string::npos;
}

// What follows the name of the code.
inline proto::Bytes detail_of(const proto::Close& close) {
  const std::size_t dash = close.text.find(" - ");
  return proto::Bytes(close.text).substr(dash == std::string::npos ? 0 : dash + 3);
}

// What the refusal of a declare as a topic exchange shows the exchange to be. Nothing if it shows no type.
inline std::optional<proto::Bytes> type_shown_by(const proto::Close& close) {
  if (close.cause != proto::Method::kExchangeDeclare || !detail_of(close).starts_with("inequivalent arg '"))
    return std::nullopt;
  // The type is compared first.
  if (!detail_of(close).starts_with("inequivalent arg 'type'")) return "topic";
  constexpr proto::Bytes kBefore = "received 'topic' but current is '";
  const proto::Bytes text = close.text;
  const std::size_t start = text.rfind(kBefore);
  if (start == proto::Bytes::npos || !text.ends_with('\'')) return std::nullopt;
  return text.substr(start + kBefore.size(), text.size() - start - kBefore.size() - 1);
}

inline bool is_connection_limit(const proto::Close& close) {
  return says(close, proto::Reply::kNotAllowed, "connection limit");
}

inline bool is_vhost_connection_limit(const proto::Close& close) {
  return is_connection_limit(close) && close.text.find("access to vhost") != std::string::npos;
}

// Of the node or of the user. The broker closes the whole connection for it.
inline bool is_channel_limit(const proto::Close& close) {
  return says(close, proto::Reply::kNotAllowed, "number of channels opened");
}

inline bool is_node_channel_limit(const proto::Close& close) {
  return says(close, proto::Reply::kNotAllowed, "number of channels opened on node");
}

// The account is turned away from the vhost, as against the broker being away or full.
inline bool refuses_vhost(const proto::Close& close) {
  return close.code == proto::Reply::kNotAllowed && close.cause == proto::Method::kOpen && !is_connection_limit(close);
}

inline bool refuses_exchange_name(const proto::Close& close) {
  return says(close, proto::Reply::kAccessRefused, "access to exchange");
}

inline bool refuses_routing_key(const proto::Close& close) {
  return says(close, proto::Reply::kAccessRefused, "access to topic");
}

inline bool refuses_user_id(const proto::Close& close) {
  return says(close, proto::Reply::kPreconditionFailed, "- user_id");
}

// The broker reads an account's tags and token at login, so a new connection may be given another answer.
inline bool depends_on_login(const proto::Close& close) {
  return refuses_user_id(close) || says(close, proto::Reply::kAccessRefused, "token has expired");
}

// Whether something that was published may have made the broker end the connection.
inline bool blames_content(const proto::Close& close) {
  using enum proto::Reply;
  return close.code != kSuccess && close.code != kConnectionForced && close.code != kNotAllowed;
}

}  // namespace tarry::upstream
