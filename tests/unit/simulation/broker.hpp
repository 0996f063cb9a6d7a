// A strict model of RabbitMQ. Where the real one would kill the connection, it throws Breach.
#pragma once

#include <map>
#include <set>

#include "tests/unit/simulation/pipe.hpp"

namespace tarry::simulation {

inline constexpr proto::Tune kBrokersTune{5, 8192, 0};
inline constexpr proto::Bytes kOwnUser = "tarry", kDeniedToClients = "secret", kDeniedToTarry = "private";
// The broker ends a connection with 541 for a publish to this exchange, for tarry's with this key, or with this body.
inline constexpr proto::Bytes kFatalExchange = "fatal", kFatalToTarry = "fatal", kPoison = "poison";
inline constexpr proto::Bytes kQueue = "in";  // the one that tarry reads

// Is told what the broker does. `own` says that it is on a connection of tarry's account.
struct Witness {
  virtual ~Witness() = default;
  virtual void arrived(bool /*own*/, const Command&) {}
  virtual void routed(bool /*own*/, const Command&, bool /*queued*/, bool /*acked*/) {}
  virtual void job_acked(std::uint64_t /*job*/) {}
  virtual void queued_acked(const std::string& /*body*/) {}
};

struct Broker {
  Dice& dice;
  Witness& witness;
  std::set<std::string> exchanges{"a", "b", "c", "d"};
  proto::Tune tune = kBrokersTune;
  bool fickle = false;          // it refuses, returns, nacks and crashes on some of what tarry releases
  bool alarm = false;           // it stops reading each connection that publishes
  std::set<std::string> stuck;  // exchanges whose queue confirms nothing that tarry releases
  bool leaderless = false;      // a publish to one of those holds up its whole channel, as at a quorum queue
  // For each connection of tarry's account. Like a user's limit, the second is not told beforehand.
  proto::Channel own_channel_max = 2047;
  std::ptrdiff_t own_channel_limit = PTRDIFF_MAX;
  std::uint64_t jobs = 0;  // delivered to consumers; a job's number is its delivery tag
  std::deque<std::string> queue;
  std::size_t given_back = 0;  // to that queue
};

class BrokerConnection {
 public:
  BrokerConnection(Broker& broker, std::shared_ptr<Pipe> pipe);
  ~BrokerConnection() { give_back(); }

  void read(std::size_t most);
  // One step of one channel: they run side by side.
  void work();
  // Until it has answered all that it has read.
  void finish_work();
  void force_close(proto::Reply code = proto::Reply::kConnectionForced,
                   proto::Bytes text = "the broker ends the connection");
  Pipe& pipe() { return *pipe_; }

 private:
  enum class State : std::uint8_t { kClosed, kOpen, kClosing };
  struct Life {
    State state = State::kClosed;
    bool confirms = false, transactional = false;
    std::size_t jobs_left = 0;
    std::uint64_t published = 0;
    std::map<std::uint64_t, bool> unconfirmed;
    std::map<std::uint64_t, std::string> stuck;  // by tag: the exchange
    std::size_t beyond_credit = 0;
    std::vector<Command> transaction;
  };
  struct Channel : Life {
    proto::Channel number = 0;
    Assembler assembler;
    std::deque<Command> commands;
    std::string out;
  };

  void on_connection_method(const proto::Frame& frame);
  bool held_up();
  bool can_run(const Channel& channel);
  void run_next(Channel& channel);
  bool run_for_reader(Channel& channel, const Command& command);
  void deliver_queued(Channel& channel);
  void give_back();
  void run(Channel& channel, const Command& command);
  bool allows(Channel& channel, const Command& command);
  void take_effect(Channel& channel, const Command& command);
  void confirm_some(Channel& channel);
  void deliver_job(Channel& channel);
  static void close(Channel& channel, proto::Reply code, proto::Bytes text,
                    proto::Method cause = proto::Method::kPublish);

  Broker& broker_;
  Dice& dice_;
  std::shared_ptr<Pipe> pipe_;
  proto::Tune tune_ = broker_.tune;
  std::map<proto::Channel, Channel> channels_;
  bool own_ = false, closing_ = false, crashing_ = false, over_limit_ = false, blocked_ = false;
  struct {
    std::optional<std::string> consumer;  // the newest, which alone is served
    std::uint16_t prefetch = 0;
    std::uint64_t last_tag = 0, earlier_tag = 0;  // and the last that went to an earlier consumer
    std::map<std::uint64_t, std::string> unacked;
  } reader_;
};

}  // namespace tarry::simulation
