#include "tests/unit/store/rig.hpp"

#include <libpq-fe.h>

#include <array>
#include <cstdio>

namespace tarry::store::testing {
namespace {

const std::string& server_url() {
  static const std::unique_ptr<FILE, int (*)(FILE*)> server(popen(TARRY_START_POSTGRES, "re"), pclose);
  static const std::string url = [] {
    std::array<char, 256> line{};
    if (!server || !fgets(line.data(), line.size(), server.get())) throw std::runtime_error("PostgreSQL did not start");
    const std::string text = line.data();
    return text.substr(0, text.find('\n'));
  }();
  return url;
}

class SqliteRig : public Rig {
 public:
  explicit SqliteRig(std::size_t inbox_bytes) : inbox_bytes_(inbox_bytes) { store_ = SqliteRig::open(); }
  ~SqliteRig() override { store_.reset(); }

 private:
  std::unique_ptr<Store> open() override {
    return open_sqlite(
        {.directory = directory_.path, .clock = [this] { return now_ * 1000; }, .inbox_bytes = inbox_bytes_});
  }
  void set_clock(Millis /*now*/) override {}

  TemporaryDirectory directory_;
  std::size_t inbox_bytes_;
};

class PostgresRig : public Rig {
 public:
  PostgresRig() {
    store_ = database_.open();
    database_.sql(
        "CREATE TABLE test_clock AS SELECT 0::int8 AS now; GRANT SELECT ON test_clock TO PUBLIC;"
        "CREATE OR REPLACE FUNCTION tarry_now_us() RETURNS int8 LANGUAGE sql AS 'SELECT now * 1000 FROM test_clock'");
    PostgresRig::set_clock(now_);
  }

 private:
  std::unique_ptr<Store> open() override { return database_.open(); }
  void set_clock(Millis now) override {
    database_.sql("UPDATE test_clock SET now = " + std::to_string(now));
    store_->summary();  // reads the clock, which it would otherwise do only a moment later
  }

  Database database_;
};

}  // namespace

Change put(std::string body, Millis due, std::string key, const Lane& lane) {
  return {Change::Kind::kPut,
          {.due = due, .lane = std::make_shared<Lane>(lane), .key = std::move(key), .body = std::move(body)}};
}

Change keep(std::string body, Millis due, std::string key, const Lane& lane) {
  return {Change::Kind::kKeep, put(std::move(body), due, std::move(key), lane).message};
}

Change cancel(std::string key, const Lane& lane) {
  return {Change::Kind::kCancel, put("", 0, std::move(key), lane).message};
}

Strings bodies(const std::vector<Message>& messages) {
  Strings found;
  for (const Message& message : messages) found.push_back(message.body);
  return found;
}

Outcomes commit(Store& store, std::vector<Change> changes, const std::vector<Settlement>& settlements) {
  return store.apply(settlements, changes);
}

void settle(Store& store, const std::vector<Message>& messages, Settlement how) {
  std::vector<Settlement> settlements;
  for (const Message& message : messages) {
    how.id = message.id;
    settlements.push_back(how);
  }
  store.apply(settlements, {});
}

std::vector<Message> list(Store& store, Query query) {
  std::vector<Message> all;
  query.bodies = true;
  for (std::optional<Position> next = query.from; next;) {
    query.from = *next;
    const Page page = store.scan(query);
    REQUIRE(page.messages.size() <= query.limit);
    all.insert(all.end(), page.messages.begin(), page.messages.end());
    next = page.next;
  }
  return all;
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "tarry-store-XXXXXX";
  REQUIRE(mkdtemp(name.data()));
  path = name;
}

void Rig::reopen() {
  // A restart takes time, and publish order across it goes by the clock.
  advance(store_->now_us() / 1000 + 1 - now_);
  store_.reset();
  store_ = open();
}

std::unique_ptr<Rig> each_store(std::size_t inbox_bytes) {
  std::unique_ptr<Rig> rig;
  SUBCASE("SQLite") { rig = std::make_unique<SqliteRig>(inbox_bytes); }
  SUBCASE("PostgreSQL") { rig = std::make_unique<PostgresRig>(); }
  return rig;
}

Database::Database() {
  static int made = 0;
  schema_ = "test" + std::to_string(++made);
  connection_ = std::shared_ptr<PGconn>(PQconnectdb(server_url().c_str()), PQfinish);
  sql("CREATE ROLE " + schema_ + " LOGIN PASSWORD 'secret'; CREATE SCHEMA AUTHORIZATION " + schema_ +
      "; SET search_path = " + schema_);
}

std::string Database::url() const { return server_url() + "?user=" + schema_ + "&password=secret"; }

std::string Database::sql(const std::string& statements) const {
  auto* connection = static_cast<PGconn*>(connection_.get());
  const std::unique_ptr<PGresult, void (*)(PGresult*)> result(PQexec(connection, statements.c_str()), PQclear);
  if (!result || PQresultStatus(result.get()) == PGRES_FATAL_ERROR)
    throw std::runtime_error(PQerrorMessage(connection));
  return PQntuples(result.get()) > 0 ? PQgetvalue(result.get(), 0, 0) : "";
}

}  // namespace tarry::store::testing
