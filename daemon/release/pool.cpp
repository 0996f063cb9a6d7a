#include "daemon/release/pool.hpp"

#include <algorithm>

#include "daemon/upstream/replies.hpp"
#include "store/flights.hpp"

namespace tarry::release {
namespace {

struct Limits {
  const char* purpose;
  std::ptrdiff_t connections;
  proto::Channel channels_each;
  std::size_t moving_channels;  // silent ones are not waited for, and so do not count
};
// In the order of Role.
constexpr std::array<Limits, kRoles.size()> kLimits{{
    {"release", 4, 2047, 128},
    {"release of a backlog", 4, 1, 4},
    {"release of suspects", 1, 2047, 1},
    {"release of large messages", 1, 2047, 512},
}};

constexpr Millis kRetryMs = 500, kRetryUnneededMs = 10'000;
constexpr Millis kKeepIdleMs = 10'000, kLeastLoginAgeMs = 2000, kWaryMs = 10'000, kShareMs = 10'000;
// A broker may limit connections and channels. Release works with one of each, and tries for more after this long.
constexpr Millis kAfterLimitMs = 30'000;
// What is written cannot be given back, and all that follows waits for it. Tiny messages go ahead of those that wait.
constexpr std::size_t kOutputRoom = 128 << 10, kOutputRoomForTiny = 1 << 20;

}  // namespace

Pool::Member::Member(Pool& pool, Role role)
    : pool_(pool),
      role_(role),
      link_(pool.account_, pool.vhost_, kLimits[index(role)].purpose, *this),
      used_at_(pool.now_) {}

bool Pool::Member::has_output_room(std::size_t bytes) {
  const bool tiny = std::cmp_less_equal(bytes, store::Flights::kTinyMessage);
  const std::size_t room = tiny && role_ != Role::kBacklog ? kOutputRoomForTiny : kOutputRoom;
  if (link_.wire().unsent() >= room) link_.wire().flush();
  if (link_.wire().unsent() < room) return true;
  lacked_room_ = true;
  return false;
}

void Pool::Member::on_up() {
  ended_ = false;  // one attempt may fail while another is under way
  proto::Tune tune = link_.client().tune();
  tune.channel_max = std::min(tune.channel_max, kLimits[index(role_)].channels_each);
  sender_.emplace(link_.wire(), tune, pool_.now_, role_ == Role::kShared ? pool_.wary_until_ : 0);
  if (this != pool_.main_) return;
  log::info(fmt::format("connected to the broker, vhost '{}'", pool_.vhost_));
  pool_.down_.reset();
}

void Pool::Member::on_quiet() {
  if (!link_.client().open()) return;  // on_down follows
  if (link_.wire().unsent() < kOutputRoom && std::exchange(lacked_room_, false)) sender_->wake_users();
  pool_.login_doubt_ |= sender_->take_login_doubt() && !outdated_;
  pool_.owner_.pool_changed();
}

void Pool::Member::on_down(const proto::Close& why) {
  const bool limited = upstream::is_channel_limit(why);
  if (limited && sender_) pool_.note_channel_limit();
  if (this == pool_.main_) {
    if (!pool_.down_ || pool_.down_->text != why.text)
      log::warn(fmt::format("no connection to the broker, vhost '{}': {}", pool_.vhost_, why.text));
    pool_.down_ = why;
  } else {
    ended_ = true;
    if (!sender_ || limited) pool_.refused_until_[index(role_)] = pool_.now_ + kAfterLimitMs;
  }
  const bool broken_by_message = sender_ && !sender_->idle() && upstream::blames_content(why);
  if (sender_) sender_->connection_lost(why);
  sender_.reset();
  if (broken_by_message && role_ == Role::kShared) pool_.wary_until_ = pool_.now_ + kWaryMs;
  if (broken_by_message && this == pool_.main_) link_.hurry();  // the broker is there, and others are waiting
  pool_.owner_.pool_changed();
}

Pool::Pool(upstream::Account& account, std::string vhost, Owner& owner, Millis now)
    : account_(account), vhost_(std::move(vhost)), owner_(owner), now_(now) {
  main_ = &add(Role::kShared);
}

Pool::Member& Pool::add(Role role) {
  Member& member = members_.emplace_back(*this, role);
  member.link_.tick(now_);
  return member;
}

void Pool::note_channel_limit() {
  std::size_t open = 0;
  for (const Member& member : members_)
    if (member.is(Role::kShared) && member.sender_) open += member.sender_->open_channels();
  // One less, since the broker may still count a channel that has just closed.
  most_channels_ = std::max<std::size_t>(open, 2) - 1;
  channels_limited_until_ = now_ + kAfterLimitMs;
}

bool Pool::may_take_more(Role role) const {
  std::size_t moving = 0, taken = 0;
  for (const Member& member : members_) {
    if (member.role_ != role || !member.sender_) continue;
    moving += member.sender_->moving_channels();
    taken += member.sender_->taken_channels();
  }
  const bool at_limit = role == Role::kShared && limited() && taken >= most_channels_;
  return moving < kLimits[index(role)].moving_channels && !at_limit;
}

bool Pool::has_spare_channel(Role role) const {
  return may_take_more(role) && std::ranges::any_of(members_, [&](const Member& member) {
           return member.is(role) && member.offers_channel();
         });
}

Pool::Member* Pool::find(Role role) {
  if (may_take_more(role)) {
    for (Member& member : members_)
      if (member.is(role) && member.offers_channel()) return &member;
    if (may_add(role)) {
      add(role);
      return nullptr;
    }
  }
  if (role != Role::kShared || now_ >= share_until_) return nullptr;
  for (Member& member : members_)
    if (member.is(role) && member.sender_ && !member.outdated() && member.sender_->can_share()) return &member;
  return nullptr;
}

// The last channel is made a common one, so that whoever takes it cannot fill it and then turn out to be stuck.
Seat& Pool::take_seat(Member& member, User& user) {
  if (!has_spare_channel(member.role_)) return member.sender_->share_channel(user);
  Seat& seat = member.sender_->take_channel(user);
  const auto has_reserve = [](const Member& one) { return one.sender_ && one.sender_->has_reserve(); };
  seat.channel.common =
      member.role_ == Role::kShared && !has_spare_channel(Role::kShared) && std::ranges::none_of(members_, has_reserve);
  return seat;
}

bool Pool::connecting(Role role) const {
  return std::ranges::any_of(members_, [&](const Member& member) { return member.is(role) && !member.sender_; });
}

bool Pool::may_add(Role role) const {
  // These two only add speed, and their channels would count against the limit.
  if ((role == Role::kBacklog || role == Role::kLarge) && limited()) return false;
  const auto count = std::ranges::count_if(members_, [&](const Member& member) { return member.is(role); });
  return main_->link_.up() && can_have(role) && !connecting(role) && count < kLimits[index(role)].connections;
}

void Pool::make_room() {
  const auto gives_hope = [](const Member& member) {
    return member.is(Role::kShared) && (!member.sender_ || !member.sender_->hopeless());
  };
  if (find(Role::kShared) || std::ranges::any_of(members_, gives_hope)) return;
  const auto warn = [&](const char* what) {
    eviction_warnings_.warn(now_, [&] {
      return fmt::format(
          "stuck exchanges in vhost '{}' have every channel: closing {}, which may repeat what is unconfirmed on it",
          vhost_, what);
    });
  };
  for (Member& member : members_)
    if (member.is(Role::kShared) && member.sender_->evict_one_channel()) return warn("one");
  // The broker would go on counting channels that are held up, so a new connection would have none.
  if (limited()) return;
  warn("a connection");
  const auto oldest = std::ranges::find_if(members_, [](const Member& member) { return member.is(Role::kShared); });
  oldest->sender_->evict_all();
  oldest->link_.close({proto::Reply::kSuccess, "stuck exchanges have every channel"});
  members_.splice(members_.end(), members_, oldest);
  main_->link_.hurry();
}

// The new connection is made before the old ones go, so release does not wait for it.
void Pool::log_in_again() {
  if (main_->link_.login_age_ms() < kLeastLoginAgeMs || !may_add(Role::kShared)) return;
  login_doubt_ = false;
  for (Member& member : members_) member.outdated_ = true;
  main_ = &add(Role::kShared);
}

void Pool::tick(Millis now, bool needed) {
  now_ = now;
  // Each refusal is an error in the broker's log.
  main_->link_.set_retry_ms(refused() && !needed ? kRetryUnneededMs : kRetryMs);
  for (Member& member : members_) {
    if (!member.ended_) member.link_.tick(now);
    if (!member.sender_) continue;
    member.sender_->tick(now);
    if (!member.sender_->idle()) member.used_at_ = now;
    if (!member.sender_->any_silent()) continue;
    share_until_ = now + kShareMs;
    // Trying for more channels may cost the connection, and a stuck queue would get all that waits for it once more.
    if (limited()) channels_limited_until_ = now + kAfterLimitMs;
  }
  members_.remove_if([&](const Member& member) {
    if (&member == main_ || (member.sender_ && !member.sender_->idle())) return false;
    if (member.outdated_ && member.is(Role::kShared)) return member.outdated();  // it serves until the new one is up
    return member.ended_ || member.outdated() || now - member.used_at_ >= kKeepIdleMs;
  });
  // After a refused login someone must go on trying, since tarry is not ready until one works.
  if ((login_doubt_ || account_.refusal()) && main_->link_.up()) log_in_again();
}

std::size_t Pool::flush() {
  std::size_t unsent = 0;
  for (Member& member : members_) {
    if (!member.sender_) continue;
    member.link_.wire().flush();
    unsent += member.link_.wire().unsent();
  }
  return unsent;
}

bool Pool::up() const {
  return std::ranges::any_of(members_, [](const Member& one) { return one.role_ == Role::kShared && one.sender_; });
}

bool Pool::refused() const { return down_ && upstream::refuses_vhost(*down_) && !up(); }

std::optional<std::string> Pool::blocked() {
  for (Member& member : members_)
    if (member.sender_ && member.link_.client().blocked()) return member.link_.client().blocked();
  return std::nullopt;
}

}  // namespace tarry::release
