// A strict model of RabbitMQ. Where the real one would kill the connection, it throws Breach.
#pragma once

#include <map>
#include <set>

#include "tests/unit/simulation/pipe.hpp"

namespace tarry::simulation {

inline constexpr proto::Tune kBrokersTune{5, 8192, 0};
inline constexpr proto::Bytes kOwnUser = "tarry", kDeniedToClients = "secret", kDeniedToTarry = "private";

// Is told what the broker does. `own` says that it is on a connection of tarry's account.
struct Witness {
  virtual ~Witness() = default;
  virtual void arrived(bool /*own*/, const Command&) {}
  virtual void routed(bool /*own*/, const Command&, bool /*queued*/, bool /*acked*/) {}
  virtual void job_acked(std::uint64_t /*job*/) {}
};

struct Broker {
  Dice& dice;
  Witness& witness;
  std::set<std::string> exchanges{"a", "b", "c", "d"};
  bool fickle = false;     // it refuses, returns and nacks some of what tarry releases
  std::uint64_t jobs = 0;  // delivered to consumers; a job's number is its delivery tag
};

class BrokerConnection {
 public:
  BrokerConnection(Broker& broker, std::shared_ptr<Pipe> pipe);

  void read(std::size_t most);
  // One step of one channel: they run side by side.
  void work();
  // Until it has answered all that it has read.
  void finish_work();
  void force_close();
  Pipe& pipe() { return *pipe_; }

 private:
  enum class State : std::uint8_t { kClosed, kOpen, kClosing };
  struct Life {
    State state = State::kClosed;
    bool confirms = false, transactional = false;
    std::size_t jobs_left = 0;
    std::uint64_t published = 0;
    std::map<std::uint64_t, bool> unconfirmed;
    std::vector<Command> transaction;
  };
  struct Channel : Life {
    proto::Channel number = 0;
    Assembler assembler;
    std::deque<Command> commands;
    std::string out;
  };

  void on_connection_method(const proto::Frame& frame);
  void run_next(Channel& channel);
  void run(Channel& channel, const Command& command);
  bool allows(Channel& channel, const proto::Publish& publish);
  void take_effect(Channel& channel, const Command& command);
  void confirm_some(Channel& channel);
  void deliver_job(Channel& channel);
  static void close(Channel& channel, proto::Reply code, proto::Bytes text);

  Broker& broker_;
  Dice& dice_;
  std::shared_ptr<Pipe> pipe_;
  proto::Tune tune_ = kBrokersTune;
  std::map<proto::Channel, Channel> channels_;
  bool own_ = false, closing_ = false;
};

}  // namespace tarry::simulation
