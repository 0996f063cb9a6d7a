# tarry's configuration. Every setting has a default, so nothing here is required: remove the # in front of what
# you want to change. `tarry check` checks this file; configuration.md in tarry's docs describes it in full.

# ---- These need a restart. The values are the defaults.

# Where applications connect. 0.0.0.0:5673 opens it to other machines.
#listen: 127.0.0.1:5673

# The broker, and the account that tarry releases messages with. Clients keep their own logins.
# amqps:// works too, and a list fails over among the nodes of one cluster.
#upstream: amqp://guest:guest@127.0.0.1:5672

# Metrics, health, the API and the dashboard.
#http: 127.0.0.1:9673

# sqlite, or a postgresql:// URL that several sidecars share.
#store: sqlite

# ---- These take effect on SIGHUP (systemctl reload tarry). The values are the defaults.

# A publish with a longer delay is refused.
#max_delay: 3650d

# Of held messages. Keep it at or below the broker's.
#max_message_size: 16MiB

# A message that the broker will not take is retried for this long, and then parked.
#retry_for: 5m

# What becomes of a message that no queue is bound for, or that a queue refuses: retry, park or drop.
#unroutable: retry
#nacked: retry

# An exchange with this much parked refuses new held publishes.
#max_parked: 1GiB

# With less free disk, publishers of held messages are blocked.
#min_free_disk: 256MiB

# Users who may not log in from another machine. Keep it the same as the broker's.
#loopback_users: [guest]

# false while the delayed-message plugin's exchanges still exist on the broker.
#rewrite_declares: true

# The heartbeat of tarry's own connections to the broker. Clients keep their own.
#upstream_heartbeat: 3s

# debug, info, warn or error.
#log_level: info

# Limits on clients. The buffers hold half-sent messages and open transactions.
#max_connections: 10000
#max_client_buffer: 128MiB
#max_total_buffer: 512MiB
#handshake_timeout: 10s

# ---- Examples of what is not set by default. A relative path starts at this file's directory.

# Where messages are kept. The default is the service's state directory, else ~/.local/state/tarry.
#data_dir: /var/lib/tarry

# Passwords in files of their own, read again at each reconnect.
#upstream_password_file: upstream.password
#store_password_file: store.password

# A TLS listener beside the plain one.
#tls:
#  listen: 0.0.0.0:5674
#  cert: server.pem
#  key: server.key
#  ca: clients.pem                 # then its clients need a certificate from this authority

# For an amqps:// upstream. Without it, the system's roots vouch for the URL's host.
#upstream_tls:
#  ca: ca.pem
#  cert: own.pem
#  key: own.key
#  lend: verified                  # or all: the clients for whom tarry shows this certificate
#  server_name: mq.example

# x-delay is held on every exchange with no route at all. Routes add to that, and the first match wins.
#routes:
#  - name: unpaid-orders
#    match: {vhost: /, exchange: orders, routing_key: "created.#"}
#    delay: 30m                    # for messages that name no time themselves
#    max_delay: 2d
#    to: {exchange: orders, routing_key: timeout}   # release here instead
#    release_rate: 1000/s          # spreads a flood
#    max_lateness: 1h              # parks what an outage made stale
#    unroutable: retry             # or park, or drop
#    nacked: retry                 # or park, or drop
#  - match: {exchange: normal.exchange}
#    delay_from: expiration        # for an application built on TTL and dead letters
#  - match: {exchange: errors}
#    hold: false                   # x-delay means nothing here
#  - match: {exchange_pattern: "*_delay"}
#    unroutable: drop
#  - match: {vhost: /, exchange: retry}
#    inlet: true                   # for what never crosses tarry: dead letters, bindings, MQTT, shovels
#    backoff: [1s, 10s, 5m]
#  - from_queue: orders.waiting    # the same, from a queue of your own
#    to: {exchange: "", routing_key: orders}
#  - hold: false                   # as with the plugin: of the rest, only delayed exchanges hold
