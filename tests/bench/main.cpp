// The load generator behind scripts/bench.
#include <CLI/CLI.hpp>
#include <iostream>

#include "daemon/process.hpp"
#include "tests/bench/run.hpp"

int main(int argc, char** argv) try {
  tarry::bench::Workload load;
  CLI::App app("Publishes persistent messages with confirms, perhaps consumes them, and prints rates and lateness");
  app.option_defaults()->always_capture_default();
  app.add_option("--publish-to", load.publish_to, "An AMQP URL")->required();
  app.add_option("--consume-from", load.consume_from, "An AMQP URL; without it nothing is consumed");
  app.add_option("--vhost", load.vhost);
  app.add_option("--ca", load.ca, "For amqps://");
  app.add_option("--name", load.name, "Of the queue, and the start of the exchanges' names");
  app.add_option("--via", load.via,
                 "delayed (x-delay), inlet (the same, to NAME.0.tarry), ttl (expiration and dead-letter) or plain");
  app.add_option("--queue", load.queue, "The queue's type");
  app.add_option("--keys", load.keys, "none, put (a random key each) or cancel (those of the same seed)");
  app.add_option("--count", load.count);
  app.add_option("--size", load.size, "Of bodies; at least 16");
  app.add_option("--connections", load.connections);
  app.add_option("--window", load.window, "Unconfirmed messages for each connection");
  app.add_option("--rate", load.rate, "Messages a second; 0 is flat out");
  app.add_option("--exchanges", load.exchanges, "Published to in turn");
  app.add_option("--transaction", load.transaction, "Messages for each tx.commit, in place of confirms");
  app.add_option("--min-ms", load.min_ms, "The least delay");
  app.add_option("--max-ms", load.max_ms, "The greatest delay");
  app.add_option("--all-due-ms", load.all_due_ms, "One due time for all, from the start");
  app.add_option("--idle-s", load.idle_s, "Stay connected at least this long");
  app.add_option("--limit-s", load.limit_s, "Give up after this long");
  app.add_option("--seed", load.seed);
  app.add_flag("--topic", load.topic, "A topic exchange, and a different routing key for each message");
  app.add_flag("--declare-each", load.declare_each, "Declare the exchange before each publish");
  app.add_flag("--keep", load.keep, "Leave the queue and exchanges");
  CLI11_PARSE(app, argc, argv);
  load.size = std::max<std::int64_t>(load.size, tarry::bench::Stamp::kBytes);
  tarry::make_room_for_clients();
  return tarry::bench::run(load) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "tarry_load: " << error.what() << '\n';
  return 2;
}
