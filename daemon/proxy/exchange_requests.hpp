// A client's declares and deletes of exchanges. Those written for the delayed-message plugin become ordinary ones, and
// a new delayed exchange is in the store before its declare is answered.
#pragma once

#include "daemon/proxy/pointers.hpp"

namespace tarry::proxy {

class ExchangeRequests {
 public:
  ExchangeRequests(const Login& login, Channels& channels, net::Output& client, net::Output& broker, Shared& shared,
                   Publishes& publishes, Pointers& pointers)
      : vhost_(login.vhost()),
        channels_(channels),
        client_(client),
        broker_(broker),
        shared_(shared),
        publishes_(publishes),
        pointers_(pointers) {}

  // Returns false if it must wait.
  bool declare(Channel& channel, const proto::Frame& frame);
  void remove(Channel& channel, const proto::Frame& frame);
  // The broker has agreed to one of them. Returns whether its reply may go to the client now.
  bool on_reply(proto::Channel number, const Channel::Awaited& request);
  // The broker's close of a channel, as the plugin would have worded it or with its cure.
  static proto::Close explain(const Channel& channel, const proto::Close& close);

  // Sends the reply that was kept back, once it may.
  void advance();
  // While a reply is kept back, or is about to be, nothing more is taken from the client.
  bool busy() const { return unsettled_.has_value(); }
  void tick(Millis now);

 private:
  struct Unsettled {
    proto::Channel channel;
    std::string exchange;
    bool for_client, declared = false;
    Millis deadline = 0;
  };
  // A declare as it will be sent.
  struct Draft {
    proto::ExchangeDeclare declare;
    Channel::Awaited request;
    std::string type, arguments;  // for `declare` to refer to
  };

  Step rewrite(Channel& channel, const proto::Frame& frame, Draft& draft);
  Step make_ordinary(Channel& channel, const proto::Frame& frame, Draft& draft, proto::Bytes delayed_type);
  Step find_type(Channel& channel, const proto::Frame& frame, Draft& draft);

  std::string vhost_;
  Channels& channels_;
  net::Output &client_, &broker_;
  Shared& shared_;
  Publishes& publishes_;
  Pointers& pointers_;
  std::optional<Unsettled> unsettled_;
  std::map<std::string, storage::DelayedExchanges::Use> in_use_;
  Millis now_ = 0;
};

}  // namespace tarry::proxy
