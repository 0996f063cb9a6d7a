#include "daemon/proxy/declares.hpp"

#include <fmt/format.h>

#include "proto/table.hpp"

namespace tarry::proxy {
namespace {

using proto::Bytes;

proto::Close refusal(const std::string& text) {
  return proto::Close::because(proto::Reply::kPreconditionFailed, text, proto::Method::kExchangeDeclare);
}

}  // namespace

std::optional<Bytes> text_argument(Bytes arguments, Bytes name) {
  try {
    const auto value = proto::find_field(arguments, name);
    return value ? value->text() : std::nullopt;
  } catch (const proto::Malformed&) {
    return std::nullopt;
  }
}

std::string with_text_argument(Bytes arguments, Bytes name, Bytes text) {
  proto::Reader reader(arguments);
  proto::Field field = proto::read_field(reader);
  while (field.name != name) field = proto::read_field(reader);
  std::string table(arguments.begin(), field.whole.begin());
  proto::Writer writer(table);
  proto::write_text_field(writer, name, text);
  return table.append(reader.rest());
}

std::string inlet_route(Bytes vhost, Bytes exchange) {
  return fmt::format("{{match: {{vhost: {:?}, exchange: {:?}}}, inlet: true}}", vhost, exchange);
}

std::optional<Bytes> delayed_type_of(const proto::ExchangeDeclare& declare) {
  const auto type = text_argument(declare.arguments, "x-delayed-type");
  if (!type && declare.type != kDelayedType) return std::nullopt;
  return type && type != kDelayedType && type->size() <= proto::kMaxShortText ? *type : "";
}

proto::Close missing_delayed_type() {
  return refusal("Invalid argument, 'x-delayed-type' must be an existing exchange type, such as direct or topic");
}

std::optional<proto::Close> explain_plugin_exchange(const proto::Close& close) {
  const Bytes text = close.text;
  const std::size_t name = text.find("exchange '"), received = text.rfind(": received "),
                    current = text.rfind("current is ");
  if (close.cause != proto::Method::kExchangeDeclare || text.find("inequivalent arg 'type'") == Bytes::npos ||
      name > received || current == Bytes::npos || text.find(kDelayedType, current) == Bytes::npos)
    return std::nullopt;
  return refusal(
      fmt::format("the plugin's x-delayed-message exchange still exists: set rewrite_declares: false in tarry until "
                  "tarry migrate --apply has replaced it (docs/migration.md): {}",
                  text.substr(name, received - name)));
}

}  // namespace tarry::proxy
