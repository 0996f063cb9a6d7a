#include "daemon/proxy/commits.hpp"

namespace tarry::proxy {

void Commits::add(store::Change change, std::optional<proto::Channel> confirmed_on) {
  if (adding_.empty()) batches_.emplace_back();
  Batch& batch = batches_.back();
  if (confirmed_on) {
    if (batch.confirms.empty() || batch.confirms.back().first != *confirmed_on)
      batch.confirms.emplace_back(*confirmed_on, 0);
    ++batch.confirms.back().second;
  }
  batch.bytes += change.message.footprint();
  bytes_ += change.message.footprint();
  adding_.push_back(std::move(change));
}

void Commits::then_send(proto::Bytes frame) {
  if (failed_) return;
  if (batches_.empty()) {
    broker_.buffer().append(frame);
    return;
  }
  Batch& batch = batches_.back();
  batches_holding_frames_ += batch.frames.empty();
  batch.frames.append(frame);
  batch.bytes += frame.size();
  bytes_ += frame.size();
}

void Commits::flush() {
  if (!adding_.empty()) host_.store(std::exchange(adding_, {}));
}

void Commits::on_stored(bool ok) {
  const Batch batch = std::move(batches_.front());
  batches_.pop_front();
  bytes_ -= batch.bytes;
  batches_holding_frames_ -= !batch.frames.empty();
  failed_ |= !ok;
  // No channel closes while it has a batch here, so these are the channels that published.
  for (const auto& [number, count] : batch.confirms) channels_.at(number).ledger->store_confirmed(count, ok);
  for (const auto& [number, count] : batch.confirms) send_confirms(number, channels_.at(number), client_);
  if (!failed_) broker_.buffer().append(batch.frames);
}

}  // namespace tarry::proxy
