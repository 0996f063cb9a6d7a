#include "daemon/proxy/ledger.hpp"

#include <algorithm>

namespace tarry::proxy {

void Ledger::broker_confirmed(const proto::Confirm& confirm) {
  const bool all = confirm.multiple && confirm.tag == 0;
  const auto end = all ? passed_.end() : std::ranges::upper_bound(passed_, confirm.tag, {}, &Passed::broker_tag);
  const auto begin =
      confirm.multiple ? passed_.begin() : std::ranges::lower_bound(passed_, confirm.tag, {}, &Passed::broker_tag);
  for (auto passed = begin; passed != end; ++passed) settled_.push_back({passed->client_tag, confirm.ok});
  passed_.erase(begin, end);
}

void Ledger::store_confirmed(std::size_t count, bool ok) {
  for (; count > 0; --count, held_.pop_front()) settled_.push_back({held_.front(), ok});
}

std::vector<proto::Confirm> Ledger::take_confirms() {
  const std::uint64_t first_open =
      std::min(passed_.empty() ? UINT64_MAX : passed_.front().client_tag, held_.empty() ? UINT64_MAX : held_.front());
  if (!std::ranges::is_sorted(settled_, {}, &Settled::client_tag))
    std::ranges::sort(settled_, {}, &Settled::client_tag);
  std::vector<proto::Confirm> confirms;
  for (const auto& [tag, ok] : settled_) {
    if (tag < first_open && !confirms.empty() && confirms.back().ok == ok)
      confirms.back() = {tag, true, ok};
    else
      confirms.push_back({tag, false, ok});
  }
  settled_.clear();
  return confirms;
}

}  // namespace tarry::proxy
