// Why a publish or a connection is refused.
#pragma once

#include <array>

#include "proto/methods.hpp"

namespace tarry {

enum class Reason : std::uint8_t {
  // The broker would have refused the same.
  kAccessRefused,
  kNotFound,
  kPreconditionFailed,
  // tarry's own refusals of a publish.
  kBadHeader,
  kMalformed,
  kTooLarge,
  kMaxParked,
  kBufferLimit,
  kOwnAccount,
  kBrokerFull,
  kNoAnswer,
  kNeedsInlet,
  // Of a connection.
  kLogin,
  kTls,
  kProtocol,
  kHandshakeTimeout,
  kMaxConnections,
  kBrokerAway,
};

inline bool is_tarrys_own(Reason reason) { return reason > Reason::kPreconditionFailed; }

// For metrics.
inline std::string_view word_for(Reason reason) {
  constexpr std::array kWords{"access_refused",
                              "not_found",
                              "precondition_failed",
                              "bad_header",
                              "malformed",
                              "too_large",
                              "max_parked",
                              "buffer_limit",
                              "own_account",
                              "broker_full",
                              "no_answer",
                              "needs_inlet",
                              "login",
                              "tls",
                              "protocol",
                              "handshake_timeout",
                              "max_connections",
                              "broker_away"};
  static_assert(kWords.size() == static_cast<std::size_t>(Reason::kBrokerAway) + 1);
  return kWords[static_cast<std::size_t>(reason)];
}

struct Refusal {
  proto::Close close;
  Reason reason;

  static Refusal of_publish(Reason reason, proto::Bytes text, proto::Reply code = proto::Reply::kPreconditionFailed) {
    return {proto::Close::because(code, text, proto::Method::kPublish), reason};
  }
};

}  // namespace tarry
