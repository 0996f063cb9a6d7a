// Whether the broker would take a publish from this client now, and from tarry's account when it is due.
#pragma once

#include <unordered_map>

#include "daemon/net/output.hpp"
#include "daemon/proxy/login.hpp"
#include "daemon/proxy/shared.hpp"

namespace tarry::proxy {

struct Permit {
  int unanswered = 0;
  std::optional<intake::Refusal> refusal;
};

class Permits {
 public:
  Permits(const Login& login, net::Output& broker, const Shared& shared, Host& host)
      : vhost_(login.vhost()),
        shared_(shared),
        host_(host),
        prober_(broker, login.spare_channel(), login.tune().frame_max) {}

  // `properties` are the publish's own. The permit may be one that was granted a few seconds ago.
  // Null if the broker would have to be asked, and may not be.
  std::shared_ptr<const Permit> ask(const store::Change& change, proto::Bytes properties, Millis now, bool may_ask);
  // Sends the questions.
  void flush();
  void tick(Millis now);
  void forget();

  upstream::Prober& prober() { return prober_; }

 private:
  std::shared_ptr<Permit> ask_anew(const store::Change& change, const proto::Properties& properties);

  std::string vhost_;
  const Shared& shared_;
  Host& host_;
  upstream::Prober prober_;
  std::vector<upstream::Prober::Asked> for_own_account_;
  std::unordered_map<std::string, std::shared_ptr<Permit>> known_;
  std::optional<Millis> asking_since_;
  std::uint64_t exchanges_deleted_ = 0;
  std::string identity_;
};

}  // namespace tarry::proxy
