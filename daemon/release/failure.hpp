// What becomes of a message whose release has failed.
#pragma once

#include "store/store.hpp"

namespace tarry::release {

struct Failure {
  enum class Kind : std::uint8_t { kUnroutable, kNacked, kRefused, kBrokeConnection, kUnreadable, kStale };
  Kind kind;
  std::string text;

  // One word, for metrics.
  std::string_view reason() const;
};

struct RetryClock {
  Millis now;
  Millis available_since;  // the broker has been neither away nor blocked since then
  Millis retry_for_ms;
};

// Whether it was in flight when the broker last ended a connection with an error.
bool may_break_connection(const store::Message& message);

// A retry, parking, or removal if the message's route says to drop it.
store::Settlement after_failure(const store::Message& message, const Failure& failure, const RetryClock& clock);

}  // namespace tarry::release
