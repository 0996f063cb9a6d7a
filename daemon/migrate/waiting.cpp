// A node offers its messages a page at a time, and keeps them. They are imported as they come, and the next call tells
// the node which to delete. The plugin delivers nothing in between, so no message goes out from both places.
#include "daemon/migrate/waiting.hpp"

#include <fmt/format.h>

#include <random>
#include <span>

#include "daemon/cli/answers.hpp"
#include "daemon/migrate/plugin_message.hpp"
#include "daemon/migrate/plugin_shell.hpp"
#include "daemon/text.hpp"
#include "store/clock.hpp"

namespace tarry::migrate {
namespace {

namespace json = boost::json;

constexpr std::size_t kBatchBytes = 1 << 20, kMaxProblems = 10;
// Further rounds take what was published to the plugin during the one before.
constexpr int kRounds = 3;

Millis local_time() { return store::system_clock_us() / 1000; }

// How far one clock is ahead of another, or a little more: each sample errs that way by the time that it travelled.
class Lead {
 public:
  void sample(Millis lead) { ms_ = std::min(ms_, lead); }
  Millis ms() const { return ms_; }

 private:
  Millis ms_ = store::kLatestDue;
};

struct Node {
  std::int64_t waiting = 0;
  Lead our_lead;
};

// What a node has on offer, and which of it the daemon has stored.
struct Page {
  std::string node;
  std::uint32_t token = std::random_device()();  // so that two runs at once cannot confuse their pages
  std::string mask;                              // a bit for each message
  std::int64_t stored = 0;
};

class Mover {
 public:
  Mover(const config::Settings& settings, const std::string& rabbitmqctl,
        const std::function<void(const Moved&)>& progress)
      : command_{.settings = settings}, rabbitmqctl_(rabbitmqctl), progress_(progress) {}

  Moved run() {
    // A little more than max_message_size. In base64, and behind a batch, it still fits in one call.
    largest_ = cli::number_of(import("").at("max_bytes")) / 3 - (512 << 10);
    survey("survey");
    result_.total = result_.left;
    for (int round = 0; round == 0 || (round < kRounds && result_.left > refused_); ++round) {
      refused_ = 0;
      result_.problems.clear();
      try {
        for (auto& [name, node] : nodes_)
          if (node.waiting > 0) move_from(name, node);
      } catch (const std::exception&) {
        give_up();
        throw;
      }
      survey("release, survey");
    }
    return result_;
  }

 private:
  // Clocks that seem to differ by less are taken to agree, as they do under NTP, and due times stay as they are.
  static constexpr Millis kClocksAgreeMs = 100;

  struct Pending {
    std::uint32_t number;
    bool has_user_id;
    std::string name, line;
  };

  json::object import(std::string lines) {
    const Millis asked = local_time();
    json::object answer = cli::ask(command_, {"POST", "import", {}, std::move(lines)});
    store_lead_.sample(parse_rfc3339(cli::text_of(answer.at("now"))).value() - asked);
    return answer;
  }

  // First has the node delete what is stored of the last page. If that fails, the page stays for another try.
  void ask(const std::string& requests, const OnRecord& on_record, const Page& next = {}) {
    const std::string forget =
        fmt::format(R"({{on, "{}", {{forget, {}, "{}"}}}}, )", page_.node, page_.token, http::to_base64(page_.mask));
    ask_plugin(rabbitmqctl_, (page_.stored > 0 ? forget : "") + requests, [&](char kind, proto::Reader fields) {
      if (kind == 'l') result_.moved -= page_.stored;  // they will be offered again
      if (page_.token != next.token) page_ = next;
      if (kind != 'l') on_record(kind, fields);
    });
  }

  void survey(const std::string& requests) {
    result_.left = 0;
    ask(requests, [&](char, proto::Reader fields) {
      const std::int64_t waiting = fields.i64();
      const Millis time = fields.i64();
      Node& node = nodes_[http::to_base64(fields.rest())];
      node.our_lead.sample(local_time() - time);
      result_.left += node.waiting = waiting;
    });
  }

  void give_up() try {
    ask("release", [](char, proto::Reader) {});
  } catch (const std::exception&) {
    return;  // the first error says more, and the hold lapses by itself
  }

  void move_from(const std::string& name, Node& node) {
    Millis after = 0;
    for (bool more = true; more;) {
      const auto on_record = [&](char kind, proto::Reader fields) {
        if (kind == 't') node.our_lead.sample(local_time() - fields.i64());
        if (kind == 'm') take(PluginMessage(fields), node.our_lead.ms() + store_lead_.ms());
        if (kind != 'p') return;
        after = fields.i64();
        more = fields.u8() != 0;
        store_batch();
      };
      const Page page{name};
      ask(fmt::format(R"({{on, "{}", {{offer, {}, {}, {}}}}})", name, page.token, after, largest_), on_record, page);
    }
  }

  void take(const PluginMessage& message, Millis shift_ms) {
    page_.mask.resize(message.number / 8 + 1);
    std::string name = fmt::format("a message for exchange {} in vhost {}, due {}", printable(message.exchange),
                                   printable(message.vhost), format_rfc3339(message.due));
    if (!message.problem.empty()) return refuse(name, message.problem);
    try {
      batch_.push_back({message.number, message.has_user_id(), name,
                        message.import_line(std::abs(shift_ms) < kClocksAgreeMs ? 0 : shift_ms)});
    } catch (const proto::Malformed& error) {
      return refuse(name, error.what());
    }
    batch_bytes_ += batch_.back().line.size();
    if (batch_bytes_ >= kBatchBytes) store_batch();
  }

  // The daemon names only the first lines that it refuses. Then those after the last one named are sent again.
  void store_batch() {
    for (std::span<const Pending> rest = batch_; !rest.empty();) {
      std::string lines;
      for (const Pending& pending : rest) lines += pending.line;
      const json::object answer = import(std::move(lines));
      std::map<std::size_t, std::string> errors;
      for (const json::value& problem : answer.at("problems").as_array())
        errors.emplace(cli::number_of(problem.at("line")) - 1, cli::text_of(problem.at("error")));
      const bool all_named = cli::number_of(answer.at("refused")) == std::ssize(errors);
      const std::size_t known = all_named ? rest.size() : errors.rbegin()->first + 1;
      for (std::size_t i = 0; i < known; ++i)
        errors.contains(i) ? refuse(rest[i].name, errors[i]) : note_stored(rest[i]);
      rest = rest.subspan(known);
    }
    batch_.clear();
    batch_bytes_ = 0;
    progress_(result_);
  }

  void note_stored(const Pending& pending) {
    char& bits = page_.mask[pending.number / 8];
    bits = static_cast<char>(bits | 1 << pending.number % 8);
    ++page_.stored;
    ++result_.moved;
    result_.with_user_id += pending.has_user_id ? 1 : 0;
  }

  void refuse(std::string_view name, std::string_view why) {
    ++refused_;
    if (result_.problems.size() < kMaxProblems) result_.problems.push_back(fmt::format("{}: {}", name, printable(why)));
  }

  cli::Command command_;
  const std::string& rabbitmqctl_;
  const std::function<void(const Moved&)>& progress_;
  std::int64_t largest_ = 0;
  Lead store_lead_;
  std::map<std::string, Node> nodes_;  // by name in base64

  std::vector<Pending> batch_;
  std::size_t batch_bytes_ = 0;
  Page page_;
  std::int64_t refused_ = 0;  // in this round
  Moved result_;
};

}  // namespace

void require_same_broker(const std::string& rabbitmqctl, const Management& management) {
  const Management::Path parameter{"global-parameters", "tarry_migrate"};
  const std::uint32_t mark = std::random_device()();
  management.put(parameter, json::object{{"value", mark}});
  try {
    ask_plugin(rabbitmqctl, fmt::format("{{expect, {}}}", mark));
  } catch (const std::runtime_error&) {
    management.remove(parameter);
    throw;
  }
  management.remove(parameter);
}

WaitingCounts count_waiting(const std::string& rabbitmqctl) {
  WaitingCounts counts;
  ask_plugin(rabbitmqctl, "count", [&](char, proto::Reader fields) {
    const std::int64_t count = fields.i64();
    const std::string vhost(fields.long_text());
    counts[{vhost, std::string(fields.long_text())}] += count;
  });
  return counts;
}

void hold_plugin(const std::string& rabbitmqctl, std::chrono::seconds at_most) {
  ask_plugin(rabbitmqctl, fmt::format("{{hold, {}}}", std::chrono::milliseconds(at_most).count()));
}

Moved move_waiting(const config::Settings& settings, const std::string& rabbitmqctl,
                   const std::function<void(const Moved&)>& progress) {
  return Mover(settings, rabbitmqctl, progress).run();
}

}  // namespace tarry::migrate
