"""Checking a publish leaves few traces on the broker, and harms nobody."""

import time

import pika
import pytest
from pika import spec

from support import wait_until
from support.amqp import HOUR_MS, assert_round_trip, collect, declare_delayed, declare_queue, publish, refused
from support.broker import GUEST
from support.raw import delay_field, field, long
from support.tarry import BINARY

needs_rabbitmq_4 = pytest.mark.skipif("not os.environ.get('TARRY_TEST_RABBITMQ')", reason="it needs RabbitMQ 4")


@pytest.fixture
def probes(broker, vhost, direct):
    """Gives the publishes that the broker's firehose has shown since the last call."""
    broker.api("PUT", "vhosts", vhost, tracing=True)
    tracer = direct.connection.channel()
    declare_queue(tracer, "firehose", "amq.rabbitmq.trace", "publish.#")
    return lambda: [delivery.headers for delivery in collect(tracer, "firehose", 0.5)]


def test_a_refused_user_causes_no_publish(probes, tarry, make_user, open_channel):
    with refused(403):
        publish(open_channel(tarry, make_user(write="^$")), "amq.topic", "payroll", delay=1)
    assert probes() == []
    publish(open_channel(tarry, user := make_user()), "amq.topic", "payroll", delay=HOUR_MS)
    assert [probe["user"] for probe in probes()] == [user.name, GUEST.name]


def test_where_keys_do_not_matter_one_marked_probe_serves_all_and_has_none_of_them(probes, tarry, channel, raw):
    client = raw(tarry).open_channel(confirm=True)
    for exchange in declare_delayed(channel), "amq.fanout", "":
        for number in range(50):
            client.publish(1, exchange, f"customer.{number}", b"", delay_field(HOUR_MS))
    tarry.wait_metric("pending_messages", 150)
    seen = probes()
    assert 6 <= len(seen) <= 12  # the client's and the account's, and again if their three seconds ran out
    assert all(probe["routing_keys"] == ["tarry.probe"] and probe["properties"]["app_id"] == "tarry" for probe in seen)


@pytest.mark.parametrize("who_may_configure", ["client", "account"])
def test_no_probe_has_the_messages_key_on_an_exchange_that_was_declared_past_tarry(
        probes, start_tarry, direct, make_user, open_channel, who_may_configure):
    """A last-value exchange would blank that key."""
    for name in "prices", "target":
        direct.exchange_declare(name, "direct")
    client, account = (make_user(configure=".*" if who == who_may_configure else "^$") for who in ("client", "account"))
    tarry = start_tarry({"routes": [{"match": {"exchange": "amq.fanout"}, "to": {"exchange": "target"}}]},
                        account=account)
    channel = open_channel(tarry, client)
    for exchange in ["prices", "amq.fanout"] if who_may_configure == "account" else ["prices"]:
        for key in "gold", "silver":
            publish(channel, exchange, key, delay=HOUR_MS)
    assert {key for probe in probes() for key in probe["routing_keys"]} == {"tarry.probe"}


@pytest.mark.parametrize("configure", [".*", "^$"])
@pytest.mark.parametrize("keys", ["^open$", "^(?!secret)"])
def test_a_topic_exchange_that_was_declared_past_tarry_has_its_keys_checked(
        start_tarry, direct, broker, vhost, make_user, open_channel, configure, keys):
    direct.exchange_declare("news", "topic")
    broker.permit_topics(user := make_user(configure=configure), vhost, "news", write=keys)
    channel = open_channel(start_tarry(account=make_user(configure=configure)), user)
    publish(channel, "news", "open", delay=HOUR_MS)
    with refused(403, "secret"):
        publish(channel, "news", "secret", delay=HOUR_MS)


def test_an_exchange_that_becomes_a_topic_exchange_has_its_keys_checked(tarry, channel, broker, vhost, make_user,
                                                                        open_channel):
    publisher = open_channel(tarry, user := make_user())
    publish(publisher, declare_delayed(channel), "secret", delay=HOUR_MS)
    channel.exchange_delete("delayed")
    broker.permit_topics(user, vhost, declare_delayed(channel, kind="topic"), write="^(?!secret)")
    publish(publisher, "delayed", "open", delay=HOUR_MS)
    with refused(403):
        publish(publisher, "delayed", "secret", delay=HOUR_MS)


def test_a_steady_publisher_opens_no_further_channel(start_tarry, start_relay, broker, open_channel):
    relay = start_relay(broker, record=True)
    channel = open_channel(start_tarry(upstream=relay))

    def opened():
        return sum(link.count(spec.Channel.Open) for link in relay.links)
    publish(channel, "amq.direct", "q", delay=HOUR_MS)
    time.sleep(1)
    before = opened()
    for _ in range(14):
        publish(channel, "amq.direct", "q", delay=HOUR_MS)
        time.sleep(0.5)
    assert opened() == before


@needs_rabbitmq_4
def test_a_full_node_costs_no_client_its_connection(start_broker, start_tarry, open_channel, connect):
    broker = start_broker({"channel_max_per_node": 20})
    tarry = start_tarry(upstream=broker)
    established, silent = open_channel(tarry), open_channel(tarry)
    declare_queue(established)
    assert_round_trip(established, established)
    time.sleep(3.5)
    others = []
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="number of channels"):
        while True:
            others.append(open_channel(broker))
            time.sleep(0.05)  # the broker counts them a moment later

    assert_round_trip(established, established)
    with refused(406, "the broker is full"):
        publish(silent, "", "q", delay=1)
    for other in others:
        other.connection.close()
    time.sleep(0.5)
    again = silent.connection.channel()
    assert_round_trip(again, again)


@needs_rabbitmq_4
def test_a_question_that_breaks_the_connection_harms_only_its_client(start_tarry, open_channel, direct):
    # The broker crashes the connection over an error's text that is long and not ASCII.
    missing = "订" * 85
    tarry = start_tarry({"routes": [{"match": {"routing_key": "elsewhere"}, "to": {"exchange": missing}}]})
    bystander = open_channel(tarry)
    declare_queue(direct)
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="541"):
        publish(open_channel(tarry), missing, "q", delay=1)
    assert_round_trip(bystander, direct)
    with refused(406, "closes the connection"):
        publish(open_channel(tarry), "", "elsewhere", delay=1)
    assert_round_trip(open_channel(tarry), direct, "amq.direct", declare_queue(direct, "q", "amq.direct"))
    assert tarry.metric("open_rights_checks") == 0


@pytest.mark.skipif(b"san_init" in BINARY.read_bytes(), reason="sanitizers keep freed memory")
def test_large_cc_headers_take_bounded_memory(start_tarry, start_relay, broker, raw):
    relay = start_relay(broker)
    relay.lag = 0.02  # so that questions pile up
    tarry = start_tarry(upstream=relay)
    client = raw(tarry).open_channel()
    for number in range(1500):
        copies = field("CC", "A", long(b"".join(b"S" + long(b"%d.%d".ljust(240) % (number, n)) for n in range(400))))
        client.publish(1, "amq.topic", "k", b"", field("x-delay-cancel", "S", long(b"key")) + copies)
    wait_until(lambda: tarry.metric("cancel_misses_total") == 1500, 120)
    assert tarry.peak_memory_mib() < 80


def test_deleting_one_exchange_ends_the_answers_about_no_other(probes, channel):
    started = time.monotonic()
    for _ in range(30):
        publish(channel, "amq.fanout", "", delay=HOUR_MS)
        channel.exchange_declare("temporary", "fanout")
        channel.exchange_delete("temporary")
    rounds = 2 + (time.monotonic() - started) // 3
    assert 2 <= len(probes()) <= 2 * rounds
