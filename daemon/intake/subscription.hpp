// The broker's side of reading a queue: the consumer, its prefetch and its acks, on one channel.
// A quorum queue counts each time that a message is given back, and drops it at a limit. So a subscription keeps
// small what a crash gives back, and ends without giving back anything.
#pragma once

#include "daemon/net/output.hpp"
#include "proto/content.hpp"
#include "proto/methods.hpp"
#include "store/policy.hpp"

namespace tarry::intake {

class Subscription {
 public:
  // Opens the channel, and consumes nothing yet.
  Subscription(net::Output& broker, std::string queue, bool has_delivery_limit);

  void on_delivered(std::uint64_t tag, bool redelivered, const proto::ContentHeader& header, Millis now);
  void on_stored(std::uint64_t last_tag) { stored_ = last_tag; }
  void on_cancel_ok();
  void change_queue(std::string queue) { queue_ = std::move(queue); }
  // Acks what is stored, and starts, ends or replaces the consumer as needed.
  void steer(bool wanted, Millis now);
  // Closes the channel if there is no consumer and all is acked. The broker answers once it has taken the acks.
  void close_if_drained();

 private:
  bool consumer_fits(std::uint16_t prefetch) const;
  std::uint16_t prefetch_for(bool redelivered, const proto::ContentHeader& header) const;
  bool deliveries_have_ceased(Millis now) const;
  void replace_consumer(std::uint16_t prefetch, Millis now);

  net::Output& broker_;
  std::string queue_, consumed_queue_;
  bool has_delivery_limit_;                               // or may have one
  std::uint64_t delivered_ = 0, stored_ = 0, acked_ = 0;  // delivery tags
  std::uint64_t consumers_ = 0;                           // how many there have been, which names the latest
  std::uint64_t delivered_to_earlier_ = 0;                // the last tag of the consumers before it
  std::uint16_t prefetch_ = 0;                            // 0: there is no consumer
  std::uint16_t fitting_prefetch_ = 1;
  Millis widen_at_ = 0, credited_at_ = 0;
  bool cancelling_ = false, closed_ = false;
};

}  // namespace tarry::intake
