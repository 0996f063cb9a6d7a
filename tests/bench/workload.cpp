#include "tests/bench/workload.hpp"

#include "config/settings.hpp"
#include "proto/content.hpp"
#include "proto/table.hpp"
#include "store/record.hpp"

namespace tarry::bench {

using proto::Method;
using proto::Property;
using proto::Writer;

Script::Script(const Workload& workload)
    : workload_(workload),
      random_(static_cast<std::uint64_t>(workload.seed)),
      body_(static_cast<std::size_t>(workload.size), 0) {
  for (char& byte : body_) byte = static_cast<char>(random_());
}

void Script::write_declare(std::string& out, std::int64_t number) const {
  const proto::Bytes type = workload_.topic ? "topic" : "direct";
  std::string arguments;
  Writer writer(arguments);
  const bool delayed = workload_.via == "delayed";
  if (delayed) proto::write_text_field(writer, "x-delayed-type", type);
  proto::ExchangeDeclare{exchange(number), delayed ? "x-delayed-message" : type, proto::ExchangeDeclare::kDurable,
                         arguments}
      .write(out, kChannel);
}

void Script::write_set_up(std::string& out) const {
  std::string arguments;
  Writer writer(arguments);
  proto::write_text_field(writer, "x-queue-type", workload_.queue);
  proto::QueueDeclare{workload_.name, proto::QueueDeclare::kDurable, arguments}.write(out, kChannel);
  if (workload_.via == "ttl") {
    proto::write_text_field(writer, "x-dead-letter-exchange", "");
    proto::write_text_field(writer, "x-dead-letter-routing-key", workload_.name);
    proto::QueueDeclare{first_queue(), proto::QueueDeclare::kDurable, arguments}.write(out, kChannel);
  }
  for (std::int64_t number = 0; number < workload_.exchanges; ++number) {
    write_declare(out, number);
    proto::Bind{Method::kQueueBind, first_queue(), exchange(number), workload_.topic ? "k.*" : "k"}.write(out,
                                                                                                          kChannel);
  }
  proto::write_qos(out, kChannel, 0);
}

void Script::write_clean_up(std::string& out) const {
  for (const std::string& queue : {workload_.name, first_queue()}) proto::QueueDelete{queue}.write(out, kChannel);
  for (std::int64_t number = 0; number < workload_.exchanges; ++number)
    proto::ExchangeDelete{exchange(number)}.write(out, kChannel);
  proto::write_qos(out, kChannel, 0);
}

void Script::write_publish(std::string& out, std::int64_t number, std::int64_t elapsed_us, std::size_t frame_max) {
  Millis delay_ms = std::uniform_int_distribution<Millis>(workload_.min_ms, workload_.max_ms)(random_);
  if (workload_.all_due_ms) delay_ms = std::max<Millis>(1, workload_.all_due_ms - elapsed_us / 1000);
  if (workload_.via == "plain") delay_ms = 0;

  proto::Properties properties;
  properties.set(Property::kDeliveryMode, "\x02");
  headers_.clear();
  Writer headers(headers_);
  if (workload_.via == "ttl") properties.set(Property::kExpiration, headers_ = std::to_string(delay_ms));
  if (workload_.via == "delayed" || workload_.via == "inlet") {
    proto::write_integer_field(headers, "x-delay", delay_ms);
    if (workload_.keys != "none")
      proto::write_text_field(headers, workload_.keys == "put" ? "x-delay-key" : "x-delay-cancel",
                              std::to_string(store::hash_of(std::to_string(workload_.seed << 32 | number))));
    properties.set(Property::kHeaders, headers_);
  }
  std::string stamp;
  Writer(stamp).i64(number).i64(elapsed_us + delay_ms * 1000);
  body_.replace(0, Stamp::kBytes, stamp);

  if (workload_.declare_each) write_declare(out, number);
  const std::string to = workload_.via == "inlet" ? config::inlet_of(exchange(number)) : exchange(number);
  proto::Publish{to, workload_.topic ? "k." + std::to_string(number) : "k"}.write(out, kChannel);
  proto::write_content(out, kChannel, properties, body_, frame_max);
}

}  // namespace tarry::bench
