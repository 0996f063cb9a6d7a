// Whether the broker would take a publish from this client now, and from tarry's account when it is due.
//
// The client's right is asked on its own connection, on a spare channel that stays open. Only after that yes is
// tarry's account asked about, so a client can cause no publish that it could not make itself.
#pragma once

#include "daemon/proxy/login.hpp"
#include "daemon/proxy/shared.hpp"
#include "daemon/rights/memory.hpp"
#include "daemon/rights/prober.hpp"

namespace tarry::proxy {

struct Permit {
  bool answered = false;
  std::optional<Refusal> refusal;
};

class Permits {
 public:
  static constexpr Millis kDeadlineMs = 30'000;

  // What keeps an answer from coming over the client's connection.
  struct Hindrances {
    bool broker_blocks = false;      // by an alarm, for which publishers wait without tarry too
    bool deliveries_unread = false;  // a new answer would lie behind them
  };

  Permits(const Login& login, net::Output& broker, Shared& shared, Host& host);

  // `properties` are the publish's own. The permit may be one that was granted a few seconds ago.
  // Null if it must be asked for again: the broker may not be asked now, or has a question to answer first.
  std::shared_ptr<const Permit> ask(const store::Change& change, proto::Bytes properties, bool may_ask);
  // These two are about the client alone, and are not remembered.
  std::shared_ptr<const Permit> ask(rights::Question question) { return ask_client(std::move(question), std::nullopt); }
  std::shared_ptr<const Permit> ask_for_default_exchange();
  // Sends the questions.
  void flush();
  void on_frame(const proto::Frame& frame);
  void tick(Millis now, Hindrances hindrances);
  void forget() { known_.clear(); }

  bool waits_for_broker() const { return !prober_.idle(); }
  // The broker has left a question on the client's connection unanswered for kDeadlineMs.
  bool overdue() const { return now_ - heard_at_ >= kDeadlineMs; }

 private:
  enum class Room : std::uint8_t { kUnknown, kAsking, kThere };  // on the broker, for the spare channel
  struct OwnQuestion {
    std::string identity;
    rights::Question question;
  };
  // The questions about types, for the publish that waits.
  struct Inquiry {
    enum class Step : std::uint8_t { kNone, kMayWrite, kOfClient, kOfAccount, kOfTarget, kOver };
    std::shared_ptr<const store::Lane> lane;
    Step step = Step::kNone;
    std::shared_ptr<const Permit> open;
  };

  std::shared_ptr<const Permit> learn_types(const store::Change& change, const rights::Subject& subject);
  bool goes_on_after(const Refusal& refusal, bool is_released) const;
  std::shared_ptr<const Permit> ask_account_for_type(proto::Bytes exchange);
  rights::Exchanges::Known exchange_of(const std::shared_ptr<const store::Lane>& lane);
  std::shared_ptr<Permit> ask_anew(const store::Change& change, const rights::Subject& subject);
  std::shared_ptr<Permit> ask_client(rights::Question question, std::optional<OwnQuestion> own);
  std::optional<OwnQuestion> own_question(const store::Change& change) const;
  void ask_own_account(const std::shared_ptr<Permit>& permit, OwnQuestion own);
  void ask_for_room();
  rights::Desk& desk();

  std::string vhost_;
  rights::Exchanges& exchanges_;
  Host& host_;
  rights::Prober prober_;
  rights::Memory<std::shared_ptr<Permit>> known_;
  std::shared_ptr<rights::Desk> desk_;
  std::shared_ptr<rights::Desk::Asker> asker_;  // questions at the desk end with it
  Inquiry inquiry_;
  Room room_ = Room::kUnknown;
  std::optional<Refusal> no_room_;  // while it is being told
  bool desk_has_questions_ = false;
  Millis now_ = 0, heard_at_ = 0;
  std::string identity_;
  struct {
    std::shared_ptr<const store::Lane> lane;
    std::uint64_t generation;
    rights::Exchanges::Known exchange;
  } last_{};  // saves a look-up for each publish
};

}  // namespace tarry::proxy
