#include "daemon/http/metrics.hpp"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <sstream>

#include "daemon/version.hpp"

namespace tarry::http {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;

struct Described {
  const char* name;
  const char* help;
};

// In the order of Count.
constexpr std::array<Described, kCountKinds> kCounts{{
    {"accepted_total", "Publishes that were stored."},
    {"released_total", "Messages that the broker confirmed."},
    {"cancelled_total", "Messages removed by x-delay-cancel or by an operator."},
    {"cancel_misses_total", "Cancels that found no message with their key."},
    {"replaced_total", "Messages replaced by a publish with the same key."},
    {"kept_out_total", "Publishes dropped by x-delay-mode: keep."},
    {"dropped_total", "Messages dropped by a route's unroutable or nacked setting."},
    {"bypassed_total", "Deliveries of delayed messages that were published past tarry, and so not held."},
    {"held_again_total", "Held publishes that already carried x-delay-id."},
}};

class Families {
 public:
  void start(MetricType type, const Described& family) {
    families_.push_back({std::string("tarry_") + family.name, family.help, type, {}});
  }
  ClientMetric& add(std::vector<ClientMetric::Label> labels, double value = 0) {
    return families_.back().metric.emplace_back(
        ClientMetric{.label = std::move(labels), .counter = {value}, .gauge = {value}});
  }
  ClientMetric& add(const Labels& labels, double value = 0) {
    return add({{"vhost", labels.vhost}, {"exchange", labels.exchange}}, value);
  }
  void gauge(const Described& family, auto value) {
    start(MetricType::Gauge, family);
    add(std::vector<ClientMetric::Label>(), static_cast<double>(value));
  }
  void by_exchange(MetricType type, const Described& family, const auto& entries, const auto& value_of) {
    start(type, family);
    for (const auto& [labels, entry] : entries) add(labels, static_cast<double>(value_of(entry)));
  }
  void by_reason(const Described& family, const std::map<Labels, std::int64_t>& counts) {
    start(MetricType::Counter, family);
    for (const auto& [labels, count] : counts)
      add(labels, static_cast<double>(count)).label.push_back({"reason", labels.reason});
  }

  std::string text() const {
    std::ostringstream out;
    prometheus::TextSerializer().Serialize(out, families_);
    return std::move(out).str();
  }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void fill(ClientMetric& metric, const Histogram& histogram) {
  auto& out = metric.histogram;
  out.sample_sum = histogram.sum;
  for (std::size_t i = 0; i < histogram.buckets.size(); ++i) {
    out.sample_count += histogram.buckets[i];
    const bool bounded = i < Histogram::kBounds.size();
    out.bucket.push_back({out.sample_count, bounded ? Histogram::kBounds[i] : std::numeric_limits<double>::infinity()});
  }
}

// Gauges and counters get the same label sets, so that a gauge falls to zero and a counter rises from it.
std::map<Labels, Held> held_by_exchange(Totals& totals, const Survey& survey, const Health& health) {
  std::map<Labels, Held> held;
  for (const auto& [labels, counts] : totals.exchanges) held[labels];
  for (const store::LaneSummary& lane : survey.summary.lanes)
    entry_for(held, labels_of(lane.lane.vhost, lane.lane.exchange)).add(lane, survey);
  for (const Health::Stuck& stuck : health.stuck)
    entry_for(held, labels_of(stuck.lane->vhost, stuck.lane->exchange)).add(stuck);
  for (const auto& [labels, entry] : held) totals.exchanges[labels];
  return held;
}

void add_store(Families& out, Totals& totals, const Survey& survey, const Health& health) {
  const auto held = held_by_exchange(totals, survey, health);
  const Millis now = survey.time;
  const auto gauges = [&](const Described& family, const auto& value_of) {
    out.by_exchange(MetricType::Gauge, family, held, value_of);
  };
  gauges({"pending_messages", "Held messages that are not parked."}, [](const Held& h) { return h.pending.messages; });
  gauges({"pending_bytes", "Size of the bodies of pending messages."}, [](const Held& h) { return h.pending.bytes; });
  gauges({"parked_messages", "Messages that wait for an operator."}, [](const Held& h) { return h.parked.messages; });
  gauges({"parked_bytes", "Size of the bodies of parked messages."}, [](const Held& h) { return h.parked.bytes; });
  gauges({"stuck_messages", "Messages sent and unconfirmed, while one of them has been so for 2 s."},
         [](const Held& h) { return h.stuck; });
  gauges({"oldest_overdue_seconds", "How long the most overdue pending message has been due."},
         [now](const Held& h) { return static_cast<double>(now - std::min(now, h.first_due)) / 1000; });
  out.gauge({"paused", "Pauses in force."}, survey.summary.pauses.size());
  out.gauge({"store_bytes", "Size of the store."}, survey.summary.store_bytes);
  out.gauge({"store_readable", "1 if the store answered this scrape; else its gauges are the last known."},
            survey.fresh);
}

void add_totals(Families& out, const Totals& totals) {
  for (std::size_t i = 0; i < kCounts.size(); ++i)
    out.by_exchange(MetricType::Counter, kCounts[i], totals.exchanges,
                    [i](const Totals::Exchange& exchange) { return exchange.counts[i]; });
  out.by_reason({"refused_total", "Publishes and connections that tarry refused."}, totals.refusals);
  out.by_reason({"release_failures_total", "Attempts to release that failed."}, totals.release_failures);
  out.start(MetricType::Histogram, {"release_lateness_seconds", "Time from when a message was due to its release."});
  for (const auto& [labels, exchange] : totals.exchanges) fill(out.add(labels), exchange.lateness);
  out.start(MetricType::Histogram, {"commit_seconds", "Time that a synced commit to the store took."});
  fill(out.add(std::vector<ClientMetric::Label>()), totals.commits);
}

void add_inlets(Families& out, const std::vector<Health::Inlet>& inlets) {
  std::map<Labels, Health::Inlet> entries;
  for (const Health::Inlet& inlet : inlets) entries[labels_of(inlet.vhost, inlet.exchange)] = inlet;
  if (entries.empty()) entries[{"/"}] = {.ready = true};
  out.by_exchange(MetricType::Gauge, {"inlet_down", "1 if tarry cannot declare or reach the exchange's inlet."},
                  entries, [](const Health::Inlet& inlet) { return !inlet.ready; });
  out.by_exchange(MetricType::Gauge, {"inlet_messages", "Messages in the inlet's queue that tarry has not read yet."},
                  entries, [](const Health::Inlet& inlet) { return inlet.waiting; });
}

void add_health(Families& out, const Health& health) {
  out.gauge({"upstream_up", "1 if the broker is reachable."}, health.broker_up);
  out.gauge({"upstream_blocked", "1 if an alarm on the broker blocks release."}, health.broker_blocked);
  out.gauge({"store_writable", "1 if the store takes writes."}, health.store_writable);
  out.gauge({"disk_free_bytes", "Free space where data_dir is."}, health.free_disk_bytes);
  out.gauge({"disk_low", "1 if free space is below min_free_disk."}, health.disk_low);
  out.gauge({"client_connections", "Open AMQP connections from clients."}, health.client_connections);
  out.gauge({"open_rights_checks", "Questions about tarry's own rights that the broker has not answered."},
            health.open_rights_checks);
  out.gauge({"release_bytes", "Memory taken by due messages on their way to the broker."}, health.release_bytes);
  add_inlets(out, health.inlets);
  out.start(MetricType::Gauge, {"build_info", "Always 1; the label has tarry's version."});
  out.add(std::vector<ClientMetric::Label>{{"version", kVersion}}, 1);
}

}  // namespace

std::string render_metrics(Totals totals, const Health& health, const Survey& survey) {
  Families out;
  add_store(out, totals, survey, health);
  add_totals(out, totals);
  add_health(out, health);
  return out.text();
}

}  // namespace tarry::http
