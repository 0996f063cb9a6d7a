#include "daemon/http/survey.hpp"

#include <utility>

namespace tarry::http {

using namespace std::chrono_literals;

void Held::add(const store::LaneSummary& lane, const Survey& survey) {
  pending += lane.pending;
  parked += lane.parked;
  if (const auto found = survey.overdue.find(lane.lane); found != survey.overdue.end()) overdue += found->second;
  first_due = std::min(first_due, lane.first_due);
  paused = paused || lane.paused;
}

const Survey& Surveyor::take() {
  // A store that hangs is asked once, and waited for once.
  if (asking_) collect(0s);
  bool fresh = false;
  if (!asking_) {
    asking_ = bridge_.start_on_store([this](store::Store& store) {
      asked_ = {.summary = store.summary()};
      if (count_overdue_) asked_.overdue = store.count_overdue();
      asked_.time = store.now_us() / 1000;
    });
    fresh = collect(1500ms);
  }
  known_.fresh = fresh;
  return known_;
}

bool Surveyor::collect(std::chrono::milliseconds patience) {
  if (!bridge_.wait(*asking_, patience) || std::exchange(asking_, nullptr)->error) return false;
  known_ = std::move(asked_);
  return true;
}

}  // namespace tarry::http
