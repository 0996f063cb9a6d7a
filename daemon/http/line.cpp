#include "daemon/http/line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "config/text.hpp"
#include "daemon/http/json.hpp"
#include "daemon/http/line_properties.hpp"
#include "daemon/http/params.hpp"
#include "daemon/text.hpp"

namespace tarry::http {
namespace {

// In the order of store::Remedy.
constexpr std::array<std::string_view, 3> kRemedies{"retry", "park", "drop"};
constexpr std::size_t kMaxLongText = 64 << 10;
constexpr std::size_t kMaxProperties = 1 << 20;

json::object write_policy(const store::Policy& policy) {
  json::object object;
  if (policy.to.exchange) put_exact(object, "to_exchange", *policy.to.exchange);
  if (policy.to.routing_key) put_exact(object, "to_routing_key", *policy.to.routing_key);
  object["max_lateness_ms"] = policy.max_lateness_ms;
  object["unroutable"] = kRemedies[static_cast<std::size_t>(policy.unroutable)];
  object["nacked"] = kRemedies[static_cast<std::size_t>(policy.nacked)];
  return object;
}

json::object write_failures(const store::Failures& failures) {
  json::object object{{"attempts", failures.attempts},
                      {"scheduled", format_rfc3339(failures.scheduled)},
                      {"failing_ms", failures.failing_ms}};
  put_exact(object, "last_error", failures.last_error);
  if (failures.kind != store::FailureKind::kUnknown)
    object["kind"] = store::kFailureWords[static_cast<std::size_t>(failures.kind)];
  return object;
}

// Databases and people leave out the seconds or the offset's minutes, and write a space or UTC where RFC 3339 has none.
std::string as_rfc3339(std::string time) {
  constexpr std::size_t kAfterMinutes = std::string_view("2030-05-17 09:30").size();
  if (time.size() < kAfterMinutes || time[4] != '-') return time;
  if (time.ends_with("UTC")) time.replace(time.size() - 3, 3, "Z");
  if (const std::size_t space = time.find(' ', kAfterMinutes); space != std::string::npos) time.erase(space, 1);
  if (time.find_last_of("+-") == time.size() - 3) time += ":00";
  if (time[kAfterMinutes] != ':') time.insert(kAfterMinutes, ":00");
  return time;
}

// Takes fields out of an object. One that is null counts as left out.
class Fields {
 public:
  explicit Fields(json::value value, std::string_view what) : value_(std::move(value)) {
    if (!value_.is_object()) throw BadLine(fmt::format("{} is not a JSON object", what));
  }

  std::optional<json::value> take(std::string_view name) {
    json::object& object = value_.get_object();
    const auto found = object.find(name);
    if (found == object.end()) return std::nullopt;
    json::value value = std::move(found->value());
    object.erase(found);
    return value.is_null() ? std::nullopt : std::optional(std::move(value));
  }

  // As take, but leaves a field that is not an object.
  std::optional<json::object> take_object(std::string_view name) {
    const json::value* value = value_.get_object().if_contains(name);
    return value && value->is_object() ? std::optional(std::move(take(name)->get_object())) : std::nullopt;
  }

  std::optional<std::string> bytes(const std::string& name, std::size_t most = proto::kMaxShortText) {
    auto result = text(name);
    if (const auto encoded = text(name + "_base64")) {
      if (result) throw BadLine(fmt::format("it has both {0} and {0}_base64", name));
      result = from_base64(*encoded);
      if (!result) throw BadLine(name + "_base64 is not base64");
    }
    if (result && result->size() > most) throw BadLine(fmt::format("{} is longer than {} bytes", name, most));
    return result;
  }

  std::string required(const std::string& name, std::size_t most = proto::kMaxShortText) {
    auto result = bytes(name, most);
    if (!result) throw BadLine(name + " is missing");
    return std::move(*result);
  }

  Millis time(const std::string& name, Millis now) {
    const auto value = take(name);
    if (!value) throw BadLine(name + " is missing");
    const std::string text =
        value->is_string() ? std::string(config::trim(value->get_string())) : json::serialize(*value);
    const std::string time = as_rfc3339(text);
    try {
      return Params(Pairs{{name, time}}).time(name, now).value();
    } catch (const BadRequest&) {
      throw BadLine(
          fmt::format("{} is not a time in the years 1970 to 9999: \"{:.64}\" {}", name, printable(text),
                      parse_rfc3339(time + "Z")
                          ? "needs an offset, such as Z or +01:00"
                          : "should be like 2030-05-17T09:30:00Z, Unix milliseconds, or a duration like 10m"));
    }
  }

  std::int64_t number(std::string_view name, std::int64_t most) {
    json::error_code error;
    const auto number = take(name).value_or(0).to_number<std::int64_t>(error);
    if (error || number < 0 || number > most)
      throw BadLine(fmt::format("{} is not a whole number from 0 to {}", name, most));
    return number;
  }

  bool flag(const std::string& name) {
    const json::value value = take(name).value_or(false);
    if (!value.is_bool()) throw BadLine(name + " is not true or false");
    return value.get_bool();
  }

  store::Remedy remedy(const std::string& name) {
    const auto* const found = std::ranges::find(kRemedies, text(name).value_or("retry"));
    if (found == kRemedies.end()) throw BadLine(name + " is not retry, park or drop");
    return static_cast<store::Remedy>(found - kRemedies.begin());
  }

  store::FailureKind failure_kind(const std::string& name) {
    const auto* const found = std::ranges::find(store::kFailureWords, text(name).value_or("unknown"));
    if (found == store::kFailureWords.end()) throw BadLine(name + " is not a kind of failure that tarry knows");
    return static_cast<store::FailureKind>(found - store::kFailureWords.begin());
  }

  void finish() const {
    if (const json::object& rest = value_.get_object(); !rest.empty())
      throw BadLine(fmt::format("unknown field \"{:.64}\"", printable(rest.begin()->key())));
  }

 private:
  std::optional<std::string> text(const std::string& name) {
    const auto value = take(name);
    if (value && !value->is_string()) throw BadLine(name + " is not a string: put it in quotes");
    return value ? std::optional<std::string>(value->get_string()) : std::nullopt;
  }

  json::value value_;
};

store::Policy read_policy(Fields fields) {
  store::Policy policy{{fields.bytes("to_exchange"), fields.bytes("to_routing_key")},
                       fields.number("max_lateness_ms", store::kLatestDue),
                       fields.remedy("unroutable"),
                       fields.remedy("nacked")};
  fields.finish();
  return policy;
}

store::Failures read_failures(Fields fields, Millis now) {
  store::Failures failures{static_cast<std::uint32_t>(fields.number("attempts", INT32_MAX)),
                           fields.time("scheduled", now), fields.number("failing_ms", store::kLatestDue),
                           fields.bytes("last_error", kMaxLongText).value_or(""), fields.failure_kind("kind")};
  fields.finish();
  return failures;
}

std::string read_properties(Fields& fields) {
  const auto object = fields.take_object("properties"), headers = fields.take_object("headers");
  if (fields.take("headers")) throw BadLine("headers is not a JSON object");
  const auto encoded = fields.bytes("properties", kMaxProperties);
  if (encoded && (object || headers)) throw BadLine("it has both properties_base64 and headers or properties");
  return encoded ? *encoded : encode_properties(object.value_or(json::object()), headers);
}

json::value parse(std::string_view line) {
  if (line.find('\0') != std::string_view::npos)
    throw BadLine("it has zero bytes: is the file compressed, or UTF-16? Save it as UTF-8");
  if (line.starts_with(kSkippedLine)) throw BadLine("it stands for a message that the export had to skip");
  json::error_code error;
  json::value value = json::parse(line, error);
  if (error && !is_utf8(line)) throw BadLine("it is not UTF-8: save the file as UTF-8");
  if (error ? line == "[" || line == "{" : value.is_array())
    throw BadLine("the line is not a JSON object: jq -c '.[]' or jq -c . gives each message a line of its own");
  if (error && line.find('\r') != std::string_view::npos)
    throw BadLine("it has a carriage return with no line feed: save the file with LF or CRLF line ends");
  if (error && line.ends_with("},")) throw BadLine("not one JSON object on one line: it ends with a comma");
  if (error) throw BadLine("not one JSON object on one line: " + error.message());
  return value;
}

}  // namespace

std::string write_line(const store::Message& message) {
  if (message.damaged) return json_line(json::object{{"skipped", "message " + message.id.text() + " is damaged"}});
  json::object object{{"id", message.id.text()}, {"due", format_rfc3339(message.due)}};
  put_exact(object, "vhost", message.lane->vhost);
  put_exact(object, "exchange", message.lane->exchange);
  put_exact(object, "routing_key", message.routing_key);
  if (!message.lane->route.empty()) put_exact(object, "route", message.lane->route);
  if (!message.key.empty()) put_exact(object, "key", message.key);
  if (message.rules() != store::Policy()) object["policy"] = write_policy(message.rules());
  if (message.failures != store::Failures()) object["failures"] = write_failures(message.failures);
  if (message.parked) object["parked"] = true;
  object["properties_base64"] = to_base64(message.properties);
  put_exact(object, "body", message.body);
  return json_line(object);
}

std::string_view bare_line(std::string_view line) {
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  return config::trim(line);
}

std::optional<Line> read_line(std::string_view text, std::int64_t max_message_size, Millis now) {
  text = bare_line(text);
  if (text.empty()) return std::nullopt;
  Fields fields(parse(text), "the line");
  Line line;
  store::Message& message = line.message;
  if (const auto given = fields.bytes("id")) {
    const auto id = store::Id::parse(*given);
    if (!id) throw BadLine("id is not one that tarry gave: leave it out, and put your own in key or message_id");
    message.id = *id;
    line.has_id = true;
  }
  message.due = fields.time("due", now);
  message.lane =
      std::make_shared<store::Lane>(store::Lane{fields.bytes("vhost").value_or("/"), fields.required("exchange"),
                                                fields.bytes("route", kMaxLongText).value_or("")});
  message.routing_key = fields.required("routing_key");
  message.key = fields.bytes("key").value_or("");
  if (auto policy = fields.take("policy"))
    message.policy = std::make_shared<store::Policy>(read_policy(Fields(std::move(*policy), "policy")));
  if (auto failures = fields.take("failures"))
    message.failures = read_failures(Fields(std::move(*failures), "failures"), now);
  message.parked = fields.flag("parked");
  line.from_plugin = fields.flag("from_plugin");
  fields.number("copy", INT64_MAX);  // it only makes the text differ: see Twins
  message.body = fields.required("body", SIZE_MAX);
  if (std::ssize(message.body) > max_message_size)
    throw BadLine(fmt::format("body is larger than max_message_size, {} bytes", max_message_size));
  message.properties = read_properties(fields);
  if (message.properties.size() > kMaxProperties) throw BadLine("its headers take more than 1 MiB");
  fields.finish();
  prepare_for_release(line);
  return line;
}

}  // namespace tarry::http
