// Asks the broker what tarry's account may do in one vhost, on a connection that carries nothing else, and remembers
// each yes for all of that vhost's clients.
#pragma once

#include <deque>

#include "daemon/rights/desk.hpp"
#include "daemon/rights/memory.hpp"
#include "daemon/rights/prober.hpp"
#include "daemon/upstream/link.hpp"

namespace tarry::rights {

class VhostDesk : public Desk, upstream::Link::Owner {
 public:
  static constexpr Millis kDeadlineMs = 10'000;

  VhostDesk(upstream::Account& account, std::string vhost, Exchanges& exchanges, Millis now);

  bool allowed(const std::string& identity) override { return allowed_.find(identity); }
  void ask(std::string identity, Question question, Reply reply, std::weak_ptr<Asker> asker) override;
  void ask_for_room(Reply reply, std::weak_ptr<Asker> asker) override;
  void flush() override;
  void tick(Millis now);
  // Connects before there is a question, since the broker may be full by then.
  void stand_by();
  // While the broker has no room for release's connection, this one stays closed. Null ends that.
  void give_way(const proto::Close* limit);

  // Questions that have no answer yet.
  std::size_t open_questions() const { return open_.size(); }

 private:
  struct Waiter {
    Reply reply;
    std::weak_ptr<Asker> asker;
  };
  struct Open {
    Question question;
    std::vector<Waiter> waiters;
    Millis asked_at;
    int connections_broken = 0;  // while it was the only one in flight
    bool after_new_login = false;
  };
  using Entry = std::pair<const std::string, Open>;

  void on_up() override;
  void on_frame(const proto::Frame& frame) override;
  void on_quiet() override;
  void on_down(const proto::Close& why) override;

  void connect();
  void ask_again(Entry* entry) { unsent_.emplace(0, entry); }
  void renew_if_never_at_rest();
  void on_verdict(const Verdict& verdict);
  void finish(Entry& entry, const std::optional<Refusal>& refusal);
  void refuse_all(const proto::Close& why);
  void reply_to(const std::vector<Waiter>& waiters, const std::optional<Refusal>& refusal);
  void end_room_check(const std::optional<Refusal>& refusal);
  void enforce_deadlines();
  void wake_askers();

  upstream::Account& account_;
  std::string vhost_;
  Exchanges& exchanges_;
  Memory<bool> allowed_;
  upstream::Link link_;
  std::optional<Prober> prober_;
  std::unordered_map<std::string, Open> open_;  // by identity; each is in one of the two lines below
  // Askers take turns: in each round, each has one question. So a busy one does not hold up the others.
  std::multimap<std::uint64_t, Entry*> unsent_;  // by round
  std::deque<Entry*> sent_;
  std::unordered_map<const Asker*, std::uint64_t> last_rounds_;
  std::uint64_t round_ = 0;
  // It is halved by each lost connection, which soon leaves a question that breaks them on its own.
  std::size_t most_in_flight_ = Prober::kMostInFlight;
  std::vector<Waiter> room_unsent_, room_sent_;
  std::vector<std::weak_ptr<Asker>> answered_;
  std::optional<proto::Close> giving_way_;
  bool connecting_ = false, wants_new_login_ = false, room_channel_open_ = false;
  Millis now_, heard_at_ = 0, room_deadline_ = 0, asked_at_ = 0, rested_at_ = 0;
};

}  // namespace tarry::rights
