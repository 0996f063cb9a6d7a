// One call of `import`: stores its lines a slice at a time, and counts what became of them.
#pragma once

#include <boost/json/object.hpp>

#include "config/router.hpp"
#include "daemon/http/api.hpp"
#include "daemon/http/line.hpp"
#include "daemon/http/twins.hpp"

namespace tarry::http {

class Importer {
 public:
  Importer(Api& api, bool dry_run) : api_(api), dry_run_(dry_run) {}

  void read(std::int64_t number, std::string_view text);
  // Stores what has been read.
  void commit();

  std::int64_t imported() const { return imported_; }
  boost::json::object answer() const;

 private:
  // What is needed of a line after the store has taken its message.
  struct Stub {
    std::int64_t number = 0;
    store::Query by_name;
    bool known_by_text = false;
    bool overdue = false;
    std::uint64_t digest = 0;  // only if its key is its own
  };

  bool is_delayed(const store::Lane& lane);
  void treat_as_publish(Line& line);
  store::Outcome foresee(store::Store& store, const store::Change& change, const Stub& stub);
  void count(const Stub& stub, store::Outcome outcome);
  void refuse(std::int64_t number, std::string error);

  Api& api_;
  bool dry_run_;
  config::Settings settings_ = api_.current_settings();
  config::Router router_{settings_.routes};
  Millis now_ = api_.store_time() + 1;                                    // rounded up, so that nothing is early
  std::optional<std::set<std::pair<std::string, std::string>>> delayed_;  // exchanges; read when first needed
  Twins twins_;
  Pace pace_;
  std::vector<store::Change> changes_;
  std::vector<Stub> stubs_;
  std::size_t bytes_ = 0;
  std::map<std::string, std::uint64_t> foreseen_;  // a dry run's ids and keys, with their digests
  std::int64_t imported_ = 0, already_stored_ = 0, already_due_ = 0, refused_ = 0;
  std::map<std::int64_t, std::string> problems_;
};

}  // namespace tarry::http
