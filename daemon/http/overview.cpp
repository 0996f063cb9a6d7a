// The calls about whole exchanges: counts, charts and pauses.
#include <algorithm>

#include "daemon/http/api.hpp"
#include "daemon/http/json.hpp"
#include "daemon/text.hpp"
#include "daemon/version.hpp"

namespace tarry::http {
namespace {

constexpr Millis kMinute = 60'000;
constexpr Millis kDay = 1440 * kMinute;

json::object with_counts(json::object object, const Held& held) {
  object.insert({{"pending", held.pending.messages},
                 {"pending_bytes", held.pending.bytes},
                 {"overdue", held.overdue},
                 {"parked", held.parked.messages},
                 {"parked_bytes", held.parked.bytes},
                 {"next_due", nullptr},
                 {"paused", held.paused},
                 {"stuck", held.stuck},
                 {"stuck_ms", held.stuck_ms}});
  if (held.first_due != store::kNever) object["next_due"] = format_rfc3339(held.first_due);
  return object;
}

json::array describe_pauses(const std::set<store::Scope>& pauses) {
  json::array array;
  for (const store::Scope& pause : pauses) {
    json::object& object = array.emplace_back(json::object()).get_object();
    put_optional_name(object, "vhost", pause.vhost);
    put_optional_name(object, "exchange", pause.exchange);
  }
  return array;
}

void describe_held(json::object& status, const Survey& survey, const Health& health) {
  Held total{.paused = !survey.summary.pauses.empty()};
  std::map<std::pair<std::string_view, std::string_view>, Held> by_exchange;
  for (const store::LaneSummary& lane : survey.summary.lanes) {
    total.add(lane, survey);
    by_exchange[{lane.lane.vhost, lane.lane.exchange}].add(lane, survey);
  }
  for (const Health::Stuck& stuck : health.stuck) {
    total.add(stuck);
    by_exchange[{stuck.lane->vhost, stuck.lane->exchange}].add(stuck);
  }
  status["total"] = with_counts({}, total);
  json::array& exchanges = status["exchanges"].emplace_array();
  for (const auto& [names, held] : by_exchange) {
    json::object object;
    put_name(object, "vhost", names.first);
    put_name(object, "exchange", names.second);
    exchanges.push_back(with_counts(std::move(object), held));
  }
}

json::object with_error(json::object object, const std::string& error) {
  put_optional_name(object, "error", error.empty() ? std::nullopt : std::optional<std::string_view>(error));
  return object;
}

json::array describe_inlets(const Health& health) {
  json::array array;
  for (const Health::Inlet& inlet : health.inlets) {
    json::object object{{"ready", inlet.ready}, {"waiting", inlet.waiting}};
    put_name(object, "vhost", inlet.vhost);
    put_name(object, "exchange", inlet.exchange);
    array.push_back(with_error(std::move(object), inlet.error));
  }
  return array;
}

store::Scope read_scope(const Request& request) {
  Params params(request.query);
  store::Scope scope{params.nonempty("vhost"), params.text("exchange")};
  params.finish();
  for (const auto& name : {scope.vhost, scope.exchange})
    if (name && name->size() > 255) throw BadRequest("a vhost's or exchange's name is at most 255 bytes");
  return scope;
}

bool overlap(const store::Scope& a, const store::Scope& b) {
  return (!a.vhost || !b.vhost || a.vhost == b.vhost) && (!a.exchange || !b.exchange || a.exchange == b.exchange);
}

}  // namespace

Response get_status(Api& api, const Request& request) {
  Params(request.query).finish();
  const Survey& survey = api.surveyor.take();
  const Health health = api.current_health();
  const json::object store{{"kind", api.current_settings().postgres_url.empty() ? "sqlite" : "postgresql"},
                           {"readable", survey.fresh},
                           {"writable", health.store_writable},
                           {"bytes", survey.summary.store_bytes}};
  json::object status{
      {"version", kVersion},
      {"now", format_rfc3339(survey.fresh ? survey.time : store::system_clock_us() / 1000)},
      {"ready", health.ready()},
      {"broker", with_error({{"up", health.broker_up}, {"blocked", health.broker_blocked}}, health.broker_error)},
      {"store", with_error(store, health.store_error)},
      {"disk", {{"free_bytes", health.free_disk_bytes}, {"low", health.disk_low}}},
      {"client_connections", health.client_connections},
      {"counted", nullptr},
      {"pauses", describe_pauses(survey.summary.pauses)}};
  if (survey.time != 0) status["counted"] = format_rfc3339(survey.time);
  status["inlets"] = describe_inlets(health);
  describe_held(status, survey, health);
  return json_response(status);
}

Response get_exchanges(Api& api, const Request& request) {
  Params(request.query).finish();
  const Millis now = api.store_time();
  store::ExchangeNews all;
  api.bridge.on_store([&](store::Store& store) { all = store.sync_exchanges({}, 0); });
  json::array delayed;
  for (const store::DelayedExchange& exchange : all.changed) {
    if (exchange.until <= now) continue;
    json::object& object = delayed.emplace_back(json::object()).get_object();
    put_name(object, "vhost", exchange.vhost);
    put_name(object, "exchange", exchange.name);
    put_name(object, "type", exchange.type);
  }
  return json_response(json::object{{"rewrite_declares", api.current_settings().rewrite_declares},
                                    {"peers", all.has_peers},
                                    {"delayed", std::move(delayed)},
                                    {"inlets", describe_inlets(api.current_health())}});
}

Response get_activity(Api& api, const Request& request) {
  Params(request.query).finish();
  std::deque<Activity> activity;
  api.bridge.on_network([&] { activity = api.counters.activity(); });
  json::array periods;
  for (const Activity& period : activity) {
    json::object object{{"end", format_rfc3339(period.end)}, {"ms", period.end - period.start},
                        {"accepted", period.accepted},       {"released", period.released},
                        {"cancelled", period.cancelled},     {"failed", period.failed},
                        {"refused", period.refused}};
    if (period.timed > 0) {
      object["mean_lateness_ms"] = 1000 * period.lateness_sum / static_cast<double>(period.timed);
      object["max_lateness_ms"] = 1000 * period.lateness_max;
    }
    periods.push_back(std::move(object));
  }
  return json_response(json::object{{"periods", std::move(periods)}});
}

Response get_due(Api& api, const Request& request) {
  Params params(request.query);
  const Millis step = kMinute * params.number("step_minutes", 1, 1440).value_or(1);
  const std::int64_t steps = params.number("steps", 1, 120).value_or(60);
  params.finish();
  const Millis start = api.store_time() / step * step, end = start + steps * step;

  std::vector<std::int64_t> counts(static_cast<std::size_t>(steps));
  for (Millis from = start; from < end; from += kDay) {
    std::map<Millis, std::int64_t> minutes;
    api.bridge.on_store(
        [&](store::Store& store) { minutes = store.count_by_minute(from, std::min(from + kDay, end)); });
    for (const auto& [minute, count] : minutes) counts.at(static_cast<std::size_t>((minute - start) / step)) += count;
  }
  return json_response(json::object{{"start", format_rfc3339(start)},
                                    {"step_minutes", step / kMinute},
                                    {"counts", json::array(counts.begin(), counts.end())}});
}

Response post_pause(Api& api, const Request& request) {
  const store::Scope scope = read_scope(request);
  store::Summary summary;
  api.bridge.on_store([&](store::Store& store) {
    store.pause(scope);
    summary = store.summary();
  });
  log_change(request, "paused release");
  std::int64_t pending = 0;
  for (const store::LaneSummary& lane : summary.lanes) pending += scope.covers(lane.lane) ? lane.pending.messages : 0;
  return json_response(json::object{{"pending", pending}, {"pauses", describe_pauses(summary.pauses)}});
}

Response post_resume(Api& api, const Request& request) {
  const store::Scope scope = read_scope(request);
  std::set<store::Scope> pauses;
  api.bridge.on_store([&](store::Store& store) {
    pauses = store.summary().pauses;
    store.resume(scope);
  });
  const std::size_t lifted = std::erase_if(pauses, [&](const store::Scope& pause) { return scope.covers(pause); });
  if (lifted > 0) log_change(request, "resumed release");
  json::object answer{{"lifted", lifted}, {"pauses", describe_pauses(pauses)}};
  std::erase_if(pauses, [&](const store::Scope& pause) { return !overlap(scope, pause); });
  answer["still_paused_by"] = describe_pauses(pauses);
  return json_response(answer);
}

}  // namespace tarry::http
