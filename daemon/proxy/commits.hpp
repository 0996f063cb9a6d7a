// A session's changes on their way to the disk, and what must wait for them.
#pragma once

#include "daemon/lazy_deque.hpp"
#include "daemon/proxy/channel.hpp"

namespace tarry::proxy {

class Commits {
 public:
  Commits(Channels& channels, net::Output& client, net::Output& broker, Host& host)
      : channels_(channels), client_(client), broker_(broker), host_(host) {}

  // `confirmed_on` is the channel whose ledger has the publish, if one has.
  void add(store::Change change, std::optional<proto::Channel> confirmed_on);
  // Sends a frame to the broker once everything added so far is on disk, and never if that fails.
  void then_send(proto::Bytes frame);
  // Hands what has been added to the store.
  void flush();
  void on_stored(bool ok);

  bool empty() const { return batches_.empty() && adding_.empty(); }
  bool holds_frames() const { return batches_holding_frames_ > 0; }
  bool full() const { return bytes_ >= kMostBytes; }

 private:
  static constexpr std::size_t kMostBytes = 4 << 20;

  struct Batch {
    std::vector<std::pair<proto::Channel, std::size_t>> confirms;
    std::string frames;
    std::size_t bytes = 0;
  };

  Channels& channels_;
  net::Output &client_, &broker_;
  Host& host_;
  std::vector<store::Change> adding_;  // of the last batch, until it is handed over
  LazyDeque<Batch> batches_;
  std::size_t bytes_ = 0, batches_holding_frames_ = 0;
  bool failed_ = false;
};

}  // namespace tarry::proxy
