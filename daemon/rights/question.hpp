#pragma once

#include <functional>

#include "daemon/rights/exchanges.hpp"
#include "proto/content.hpp"
#include "proto/methods.hpp"

namespace tarry::rights {

// A publish, as far as the broker's verdict on it is concerned.
struct Subject {
  proto::Bytes exchange, routing_key;
  const proto::Properties& properties;
  Exchanges::Known known;

  // Appends bytes that are the same for two publishes only if the verdict is.
  void write_identity(std::string& out) const;
};

// An empty publish that gets the same verdict as its subject, and says that it is tarry's.
struct Question {
  // All but the first are declares that change nothing. The broker refuses kType, and its text has the answer.
  enum class Kind : std::uint8_t { kPublish, kExchangeExists, kQueueExists, kType };

  explicit Question(const Subject& subject);
  Question(Kind asked, proto::Bytes name) : kind(asked), exchange(name) {}

  void write(std::string& out, proto::Channel channel, std::size_t frame_max) const;

  Kind kind = Kind::kPublish;
  std::string exchange;  // or the queue
  std::string routing_key, properties;
};

// Nothing means yes.
using Verdict = std::optional<proto::Close>;
using Answer = std::function<void(const Verdict&)>;

}  // namespace tarry::rights
