#include "store/postgres/exchanges.hpp"

namespace tarry::store::postgres {
namespace {

// The counter's row stays locked until the commit, so versions become visible in their order.
constexpr const char* kWrite = R"(
  WITH counter AS (UPDATE tarry_exchange_counter SET version = version + 1 RETURNING version)
  INSERT INTO tarry_exchanges
  SELECT unnest($1::bytea[]), unnest($2::bytea[]), unnest($3::bytea[]), unnest($4::int8[]), version FROM counter
  ON CONFLICT (vhost, name) DO UPDATE SET type = excluded.type, until = excluded.until, version = excluded.version)";

void write(Session& session, std::span<const DelayedExchange> changes) {
  Array vhosts, names, types, ends(Array::kInt8);
  for (const DelayedExchange& exchange : changes) {
    vhosts.add(exchange.vhost);
    names.add(exchange.name);
    types.add(exchange.type);
    ends.add(exchange.until);
  }
  session.begin({});
  session.send(kWrite, {vhosts, names, types, ends});
  session.send("DELETE FROM tarry_exchanges WHERE until < $1", {session.now() - kKeepEndedExchangeMs});
  session.commit();
}

}  // namespace

ExchangeNews sync_exchanges(Session& session, std::span<const DelayedExchange> changes, std::int64_t known_version) {
  if (!changes.empty()) write(session, changes);
  ExchangeNews news{.version = known_version, .shared = true};
  session.send("SELECT version, vhost, name, type, until FROM tarry_exchanges WHERE version > $1", {known_version},
               [&](Row row) {
                 news.version = std::max(news.version, row.number());
                 news.changed.push_back(
                     {std::string(row.bytes()), std::string(row.bytes()), std::string(row.bytes()), row.number()});
               });
  const bool asks_for_peers = !changes.empty() || known_version == 0;
  if (asks_for_peers)
    session.send("SELECT FROM tarry_sidecars WHERE owner <> $1 AND NOT tarry_is_gone(owner) LIMIT 1", {session.owner()},
                 [&](Row) { news.has_peers = true; });
  session.wait();
  if (!asks_for_peers) news.has_peers = !news.changed.empty();  // whoever wrote them
  return news;
}

}  // namespace tarry::store::postgres
