// Closing channels. Tarry ends the broker's side first and then tells the client, so each side sees one orderly close
// whoever began it and however closes cross, and no number is free while something of its last life is under way.
#pragma once

#include "daemon/proxy/channel.hpp"

namespace tarry::proxy {

class Closes {
 public:
  Closes(Channels& channels, net::Output& client, net::Output& broker)
      : channels_(channels), client_(client), broker_(broker) {}

  // Only when all the client's publishes are stored.
  void client_closes(const proto::Frame& frame);
  void tarry_closes(proto::Channel number, const proto::Close& why);
  void broker_closes(proto::Channel number, const proto::Close& why);
  void broker_has_closed(proto::Channel number);
  // Takes the client's frame on a channel that is not open, or returns false if it must wait.
  // It takes no channel.open, but frees the number for one.
  bool take(const proto::Frame& frame);

  // Whether some channel waits for earlier publishes to be stored and confirmed. Call proceed once they are.
  bool waiting() const { return !waiting_.empty(); }
  void proceed();
  bool all_told() const;

 private:
  void begin(proto::Channel number, const proto::Close& why);
  void tell(proto::Channel number, Channel& channel);

  Channels& channels_;
  net::Output &client_, &broker_;
  std::vector<proto::Channel> waiting_;
};

}  // namespace tarry::proxy
