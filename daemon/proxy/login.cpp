#include "daemon/proxy/login.hpp"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

#include "proto/table.hpp"

namespace tarry::proxy {
namespace {

using proto::Bytes;
using proto::Close;
using proto::Method;
using proto::Reply;

constexpr std::uint16_t kDefaultChannelMax = 2047;

std::vector<Bytes> split(Bytes text, char separator) {
  std::vector<Bytes> parts;
  for (std::size_t end = 0; end != Bytes::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

// Every name that the broker might take for the user, the likeliest last.
std::vector<Bytes> users_in(const proto::StartOk& start_ok) {
  std::vector<Bytes> users;
  if (start_ok.mechanism == "PLAIN") {
    users = split(start_ok.response, '\0');
    users.resize(std::min<std::size_t>(users.size() - 1, 2));
  } else if (start_ok.mechanism == "AMQPLAIN") {
    for (proto::Reader reader(start_ok.response); !reader.done();)
      if (const proto::Field field = proto::read_field(reader); field.name == "LOGIN")
        users.push_back(field.value.bytes);
  } else if (start_ok.mechanism == "RABBIT-CR-DEMO") {
    users.push_back(start_ok.response);
  }
  return users;
}

bool has_capability(Bytes client_properties, Bytes name) {
  const auto capabilities = proto::find_field(client_properties, "capabilities");
  const auto flag =
      capabilities && capabilities->tag == 'F' ? proto::find_field(capabilities->bytes, name) : std::nullopt;
  return flag && flag->tag == 't' && flag->bytes[0] != 0;
}

// The broker lists a connection's properties, so this tells those that cross tarry from those that do not.
void write_marked(proto::StartOk start_ok, std::string& out) {
  std::string properties(start_ok.client_properties);
  proto::Writer writer(properties);
  proto::write_text_field(writer, "proxied_by", "tarry");
  start_ok.client_properties = properties;
  start_ok.write(out);
}

}  // namespace

std::optional<Close> Login::from_client(const proto::Frame& frame, const std::vector<std::string>& loopback_users,
                                        net::Output& broker) {
  if (frame.channel != 0 || frame.method != expected_)
    return Close::because(Reply::kCommandInvalid, "unexpected frame during the handshake", frame.method);
  expected_ = frame.method == Method::kTuneOk ? Method::kOpen : Method::kNone;
  if (frame.method == Method::kTuneOk) {
    agree(proto::Tune::read(frame.payload), broker);
    return std::nullopt;
  }
  if (frame.method == Method::kStartOk) {
    const proto::StartOk start_ok = proto::StartOk::read(frame.payload);
    auto refusal = check(start_ok, loopback_users);
    if (!refusal) write_marked(start_ok, broker.buffer());
    return refusal;
  }
  if (frame.method == Method::kOpen) vhost_ = proto::Reader(frame.payload).short_text();
  broker.forward(frame.whole);
  return std::nullopt;
}

std::optional<Close> Login::check(const proto::StartOk& start_ok, const std::vector<std::string>& loopback_users) {
  const auto refusal = [](const std::string& text) {
    return Close::because(Reply::kAccessRefused, text, Method::kStartOk);
  };
  if (boost::iequals(start_ok.mechanism, "EXTERNAL"))
    return refusal(
        "EXTERNAL cannot be used through tarry, since the broker would see tarry's certificate: use a password");
  hears_of_blocking_ = has_capability(start_ok.client_properties, "connection.blocked");
  // Which user ANONYMOUS stands for is the broker's secret, and it is guest by default.
  if (start_ok.mechanism == "ANONYMOUS" && !peer_.local && !loopback_users.empty())
    return refusal("ANONYMOUS can only connect via localhost while tarry's loopback_users setting names any user");
  for (const Bytes user : users_in(start_ok)) {
    user_ = user.substr(0, proto::kMaxShortText);
    if (!peer_.local && std::ranges::count(loopback_users, user))
      return refusal("user '" + user_ + "' can only connect via localhost: see tarry's loopback_users setting");
  }
  return std::nullopt;
}

// Wishes beyond the broker's limits go through as they are, so that the refusal is the broker's own.
void Login::agree(proto::Tune wanted, net::Output& broker) {
  tune_ = wanted.within(offered_);
  const auto allowed = [](auto wish, auto limit) { return limit == 0 || (wish != 0 && wish <= limit); };
  if (allowed(wanted.channel_max, brokers_.channel_max))
    wanted.channel_max = std::min(spare_channel(), brokers_.within(proto::kMostTune).channel_max);
  if (allowed(wanted.frame_max, brokers_.frame_max)) wanted.frame_max = tune_.frame_max;
  wanted.write(broker.buffer(), Method::kTuneOk);
}

void Login::from_broker(const proto::Frame& frame, net::Output& client) {
  if (frame.method == Method::kStart) {
    proto::Start start = proto::Start::read(frame.payload);
    std::string mechanisms;
    for (const Bytes mechanism : split(start.mechanisms, ' '))
      if (mechanism != "EXTERNAL") mechanisms.append(mechanisms.empty() ? "" : " ").append(mechanism);
    start.mechanisms = mechanisms;
    start.write(client.buffer());
    started_ = true;
    expected_ = Method::kStartOk;
  } else if (frame.method == Method::kTune) {
    brokers_ = proto::Tune::read(frame.payload);
    offered_ = brokers_.within(proto::kMostTune);
    // The spare channel counts against the broker's limit, so clients are offered one less. But RabbitMQ's default is
    // left as it is, since some check for it and none comes near it.
    if (offered_.channel_max != kDefaultChannelMax && offered_.channel_max > 1) --offered_.channel_max;
    offered_.write(client.buffer(), Method::kTune);
    expected_ = Method::kTuneOk;
  } else {
    if (frame.method == Method::kSecure) expected_ = Method::kSecureOk;
    done_ = frame.method == Method::kOpenOk;
    client.forward(frame.whole);
  }
}

}  // namespace tarry::proxy
