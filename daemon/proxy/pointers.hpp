// A pointer leads messages into an exchange inside the broker, where tarry cannot hold them: a dead-letter exchange, an
// alternate exchange, or the destination of an exchange binding. A client's pointers are turned to the exchange's
// inlet, or refused where they would make messages early.
#pragma once

#include "daemon/proxy/publishes.hpp"

namespace tarry::proxy {

// What becomes of a client's request.
enum class Step : std::uint8_t { kGoOn, kWait, kRefused };

class Pointers {
 public:
  // The exchange that a pointer takes messages from. Dead letters may have come by any.
  struct Source {
    std::optional<proto::Bytes> name;
    bool delayed = false;
  };

  Pointers(const Login& login, net::Output& broker, Shared& shared, Publishes& publishes)
      : vhost_(login.vhost()), broker_(broker), shared_(shared), publishes_(publishes) {}
  Pointers(const Pointers&) = delete;
  Pointers& operator=(const Pointers&) = delete;
  ~Pointers();

  // These two return false if the frame must wait.
  bool declare_queue(Channel& channel, const proto::Frame& frame);
  bool bind_exchange(Channel& channel, const proto::Frame& frame);
  void bind_queue(Channel& channel, const proto::Frame& frame);
  void delete_queue(Channel& channel, const proto::Frame& frame);

  // For a request with a pointer into `target`.
  Step check(const proto::Frame& request, proto::Bytes target, const Source& source);
  // For the declare of a delayed exchange, which may come after that of a pointer. Returns whether it has refused it.
  bool refuse_if_pointed_at(const proto::Frame& request, proto::Bytes exchange);
  // The broker's refusal of a request that has a pointer into `target`, with its cure if an inlet is the cause.
  static proto::Close explain(proto::Bytes target, const proto::Close& close);
  void tick(Millis now) { now_ = now; }

 private:
  bool needs_inlet(proto::Bytes target) const;
  bool passes_delays(const Source& source) const;
  void refuse_for_want_of_inlet(const proto::Frame& request, proto::Bytes target);
  void refuse(const proto::Frame& request, proto::Bytes target, proto::Bytes why);

  std::string vhost_;
  net::Output& broker_;
  Shared& shared_;
  Publishes& publishes_;
  std::set<std::string> exclusive_queues_;  // that dead-letter
  Millis now_ = 0;
  std::optional<Millis> waiting_since_;  // for an inlet to be declared
};

}  // namespace tarry::proxy
