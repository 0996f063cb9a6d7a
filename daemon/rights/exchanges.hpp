// What tarry has learnt of the broker's exchanges, from the declares and deletes that crossed it and from refusals.
#pragma once

#include <array>
#include <string>
#include <unordered_map>

#include "proto/methods.hpp"

namespace tarry::rights {

class Exchanges {
 public:
  struct Known {
    // Only a topic exchange has permissions by routing key. One whose type is not known may be one.
    bool keys_matter = true;
    std::uint32_t incarnation = 0;  // changes when it is deleted, which ends every earlier yes about it
    bool ask_type = false;          // it is not known, and the broker may tell
  };

  Known find(proto::Bytes vhost, proto::Bytes exchange) const;

  // An empty type says that the broker will not tell.
  void has_type(proto::Bytes vhost, proto::Bytes exchange, proto::Bytes type);
  void deleted(proto::Bytes vhost, proto::Bytes exchange);
  // A refusal can show the type, or that the exchange was deleted by way of the broker's own address.
  void note_refusal(proto::Bytes vhost, proto::Bytes exchange, const proto::Close& refusal);
  // Rises whenever find may give something else.
  std::uint64_t generation() const { return generation_; }

 private:
  static constexpr std::size_t kSlots = 4096;
  static std::size_t slot_of(const std::string& name) { return std::hash<std::string>()(name) % kSlots; }

  std::unordered_map<std::string, bool> keys_matter_;
  std::array<std::uint32_t, kSlots> deletes_{};  // exchanges that share a slot only cause a question more
  std::uint64_t generation_ = 0;
};

// Whether the broker's refusal of Question::Kind::kType has room for the type. One that does not fit can make
// RabbitMQ 4.2 close the connection.
inline bool can_ask_type(proto::Bytes vhost, proto::Bytes exchange) { return vhost.size() + exchange.size() <= 100; }

}  // namespace tarry::rights
