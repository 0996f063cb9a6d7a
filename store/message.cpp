#include "store/message.hpp"

#include "proto/bytes.hpp"

namespace tarry::store {

const Policy& Message::rules() const {
  static const Policy defaults;
  return policy ? *policy : defaults;
}

std::string Message::key_scope() const {
  std::string scope;
  proto::Writer(scope).short_text(lane->vhost).short_text(lane->exchange);
  return lane->exchange.empty() ? scope + routing_key : scope;
}

}  // namespace tarry::store
