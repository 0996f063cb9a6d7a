// The connections on which one vhost's messages are released. One is always there, and the others come on demand.
#pragma once

#include <list>

#include "daemon/log.hpp"
#include "daemon/release/sender.hpp"
#include "daemon/upstream/link.hpp"

namespace tarry::release {

enum class Role : std::uint8_t {
  kShared,    // many destinations, each within the broker's credit, so that none can stall the connection
  kBacklog,   // one destination, which may stall or break it
  kSuspects,  // one message at a time, of those that were in flight when a connection broke
  kLarge,     // as kShared, for messages that would keep a slow link from the others for long
};
inline constexpr std::array kRoles{Role::kShared, Role::kBacklog, Role::kSuspects, Role::kLarge};

inline std::size_t index(Role role) { return static_cast<std::size_t>(role); }

class Pool {
 public:
  struct Owner {
    virtual ~Owner() = default;
    // After anything has happened on a connection. It should end with Pool::flush.
    virtual void pool_changed() = 0;
  };

  // One connection.
  class Member : upstream::Link::Owner {
   public:
    Member(Pool& pool, Role role);

    Role role() const { return role_; }
    Sender& sender() { return *sender_; }
    // Whether the socket has taken enough of what was written for a message of this size to follow. After a no, the
    // users are woken when it has.
    bool has_output_room(std::size_t bytes);
    // A newer login has taken its place, so its users should move.
    bool outdated() const { return outdated_ && pool_.main_->link_.up(); }

   private:
    friend Pool;
    bool is(Role role) const { return role_ == role && !ended_; }
    bool offers_channel() const { return sender_ && !outdated() && sender_->has_free_channel(); }
    void on_up() override;
    void on_frame(const proto::Frame& frame) override { sender_->on_frame(frame); }
    void on_quiet() override;
    void on_down(const proto::Close& why) override;

    Pool& pool_;
    Role role_;
    upstream::Link link_;
    std::optional<Sender> sender_;
    bool outdated_ = false, ended_ = false, lacked_room_ = false;
    Millis used_at_;
  };

  Pool(upstream::Account& account, std::string vhost, Pool::Owner& owner, Millis now);

  // A connection with a seat to give, or null. Then it starts one more connection, if that can help.
  Member* find(Role role);
  // On a connection that `find` has just given.
  Seat& take_seat(Member& member, User& user);
  // Whether one more user could have a channel to itself now.
  bool has_spare_channel(Role role) const;
  // False for a while after the broker has refused such a connection.
  bool can_have(Role role) const { return now_ >= refused_until_[index(role)]; }
  bool connecting(Role role) const;
  // When stuck destinations have filled every channel that can be had, this closes one, or else its connection.
  void make_room();
  // `needed` says that the vhost has pending messages.
  void tick(Millis now, bool needed);
  // Returns how many bytes the sockets have not yet taken.
  std::size_t flush();

  bool up() const;
  // Why the main connection is down, once an attempt has failed.
  const std::optional<proto::Close>& down() const { return down_; }
  bool refused() const;
  // The broker's alarm, if there is one.
  std::optional<std::string> blocked();

 private:
  void note_channel_limit();
  bool limited() const { return now_ < channels_limited_until_; }
  bool may_take_more(Role role) const;
  bool may_add(Role role) const;
  Member& add(Role role);
  void log_in_again();

  upstream::Account& account_;
  std::string vhost_;
  Owner& owner_;
  Millis now_;
  std::list<Member> members_;
  Member* main_ = nullptr;                             // the one that connects again when it is lost
  std::array<Millis, kRoles.size()> refused_until_{};  // by role
  std::optional<proto::Close> down_;
  std::size_t most_channels_ = 0;  // that the broker has been seen to allow
  Millis channels_limited_until_ = 0, wary_until_ = 0;
  Millis share_until_ = 0;  // channels are shared only in times when some are silent
  bool login_doubt_ = false;
  log::Throttle eviction_warnings_;
};

}  // namespace tarry::release
