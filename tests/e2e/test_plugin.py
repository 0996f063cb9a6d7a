"""Applications written for the delayed-message plugin: declares, routing, and where tarry differs on purpose."""

import json
import re
import subprocess

import pika
import pytest
from pika import spec

from support import ROOT, wait_until
from support.amqp import (HOUR_MS, assert_held, assert_round_trip, bodies, declare_delayed, declare_queue, depth,
                          publish, receive, receive_one, refused)
from support.raw import delay_field, method_frame, publish_frames


@pytest.mark.parametrize("kind, matching, other", [
    ("direct", {"routing_key": "order.created.eu"}, {"routing_key": "order"}),
    ("topic", {"routing_key": "order.*.#"}, {"routing_key": "invoice.#"}),
    ("fanout", {"routing_key": "anything"}, None),
    ("headers", {"arguments": {"x-match": "all", "colour": "red"}}, {"arguments": {"colour": "blue"}}),
])
def test_a_delayed_exchange_routes_as_its_delayed_type(channel, broker, vhost, kind, matching, other):
    declare_delayed(channel, kind=kind, arguments={"own": 7})
    declared = broker.api("GET", "exchanges", vhost, "delayed")
    assert (declared["type"], declared["durable"]) == (kind, True)
    assert declared["arguments"] == {"x-delayed-type": kind, "own": 7}

    channel.queue_bind(declare_queue(channel), "delayed", **matching)
    declare_queue(channel, "other")
    if other:
        channel.queue_bind("other", "delayed", **other)
    delivery = assert_round_trip(channel, channel, "delayed", "order.created.eu", headers={"colour": "red"})
    assert (delivery.method.exchange, delivery.method.routing_key) == ("delayed", "order.created.eu")
    assert depth(channel, "other") == 0


def test_a_missing_or_self_naming_delayed_type_is_refused(tarry, open_channel):
    for arguments in None, {"x-delayed-type": "x-delayed-message"}, {"x-delayed-type": 1}:
        with refused(406, "x-delayed-type"):
            open_channel(tarry).exchange_declare("delayed", "x-delayed-message", arguments=arguments)


def test_redeclaring_compares_the_type_but_not_the_argument(channel, direct):
    direct.exchange_declare("delayed", "direct", durable=True)
    declare_delayed(channel)
    channel.exchange_declare("delayed", "x-delayed-message", passive=True)
    with refused(406, "inequivalent arg 'type'"):
        declare_delayed(channel, kind="topic")


def test_a_declare_writes_nothing_to_the_store(tarry, channel):
    commits = tarry.metric("commit_seconds_count")
    for number in range(20):
        declare_delayed(channel, f"delayed{number % 2}")
    assert tarry.metric("commit_seconds_count") == commits
    publish(channel, "delayed0", "q", delay=HOUR_MS)
    assert tarry.metric("commit_seconds_count") > commits


def test_with_rewrite_declares_off_the_broker_sees_the_plugins_type(start_tarry, open_channel):
    channel = open_channel(start_tarry({"rewrite_declares": False}))
    with pytest.raises(pika.exceptions.AMQPError, match="unknown exchange type 'x-delayed-message'"):
        declare_delayed(channel)


def test_a_declare_that_meets_the_plugins_own_exchange_names_the_cure(start_tarry, start_relay, broker, direct,
                                                                      open_channel):
    # This broker has no such plugin, so another type, with a name of the same length, stands in for it.
    direct.exchange_declare("delayed", "x-consistent-hash", durable=True)
    relay = start_relay(broker, edit=lambda data: data.replace(b"x-consistent-hash", b"x-delayed-message"))
    with refused(406, "delayed", "plugin", "rewrite_declares"):
        declare_delayed(open_channel(start_tarry(upstream=relay)))


def test_the_migration_guide_converts_definitions_both_ways(tmp_path):
    forth, back = re.findall(r"jq .* before.json > after.json", (ROOT / "docs/migration.md").read_text())

    def definitions(kind):
        return {"exchanges": [{"name": "delayed", "type": kind, "arguments": {"x-delayed-type": "topic"}},
                              {"name": "plain", "type": "direct", "arguments": {}}], "bindings": [{"source": "plain"}]}
    for command, before, after in (forth, "x-delayed-message", "topic"), (back, "topic", "x-delayed-message"):
        (tmp_path / "before.json").write_text(json.dumps(definitions(before)))
        subprocess.run(command, shell=True, cwd=tmp_path, check=True)
        assert json.loads((tmp_path / "after.json").read_text()) == definitions(after)


def test_a_publish_does_not_overtake_the_nowait_declare_before_it(tarry, direct, raw):
    declare_queue(direct)
    client = raw(tarry).open_channel(confirm=True)
    for name in map(str, range(20)):
        declare = spec.Exchange.Declare(exchange=name, type="x-delayed-message", durable=True, nowait=True,
                                        arguments={"x-delayed-type": "fanout"})
        client.write(method_frame(1, declare), method_frame(1, spec.Queue.Bind(queue="q", exchange=name, nowait=True)),
                     *publish_frames(1, name, "", b"m", delay_field(1)))
        client.expect(spec.Basic.Ack)
    assert sorted(int(delivery.method.exchange) for delivery in receive(direct, count=20)) == list(range(20))


def test_x_delay_holds_on_an_ordinary_exchange_and_the_default_one(channel, direct):
    declare_queue(direct, "q", "amq.direct")
    assert_round_trip(channel, direct, "amq.direct")
    assert_round_trip(channel, direct, "")


def test_the_migration_routes_hold_only_on_the_listed_exchanges(start_tarry, open_channel):
    """Spring AMQP forwards a received message with its x-delay positive again."""
    tarry = start_tarry({"routes": [{"match": {"exchange": "delayed"}}, {"hold": False}]})
    channel = open_channel(tarry)
    declare_queue(channel, "q", declare_delayed(channel))
    forwarded = {**assert_round_trip(channel, channel, "delayed").headers, "x-delay": HOUR_MS}
    publish(channel, "", "q", headers=forwarded)
    assert receive_one(channel).headers == forwarded
    assert tarry.metric("held_again_total") == 0
    publish(channel, "delayed", "q", headers=forwarded)
    assert tarry.metric("held_again_total") == 1


def test_mandatory_returns_only_what_is_not_held(channel):
    declare_queue(channel, "q", declare_delayed(channel))
    assert_round_trip(channel, channel, "delayed", mandatory=True)
    publish(channel, "delayed", "unbound", delay=HOUR_MS, mandatory=True)
    with pytest.raises(pika.exceptions.UnroutableError):
        publish(channel, "delayed", "unbound", mandatory=True)


def test_an_alternate_exchange_gets_only_what_is_unroutable_when_due(channel):
    declare_queue(channel, "leftovers", "amq.fanout")
    declare_queue(channel, "q", declare_delayed(channel, arguments={"alternate-exchange": "amq.fanout"}))
    assert_round_trip(channel, channel, "delayed")
    assert depth(channel, "leftovers") == 0
    assert_round_trip(channel, channel, "delayed", "unbound", "leftovers")


def test_exchange_to_exchange_bindings_route_when_due(channel):
    declare_queue(channel, "q", declare_delayed(channel, "inner"))
    channel.exchange_bind("inner", declare_delayed(channel, "outer", "fanout"))
    assert assert_round_trip(channel, channel, "outer").headers["x-delay"] == -200


def test_cc_and_bcc_route_when_due(channel):
    declare_delayed(channel)
    queues = [declare_queue(channel, name, "delayed") for name in ("q", "copy", "blind")]
    sent = publish(channel, "delayed", "q", b"m", 300, {"CC": ["copy"], "BCC": ["blind"]})
    for queue in reversed(queues):
        delivery = receive_one(channel, queue)
        assert_held(delivery, sent, 300)
        assert delivery.headers["CC"] == ["copy"] and "BCC" not in delivery.headers


def test_a_queue_that_is_full_or_not_yet_bound_when_due_gets_the_message_later(tarry, channel):
    declare_queue(channel, "full", declare_delayed(channel), arguments={"x-max-length": 1,
                                                                        "x-overflow": "reject-publish"})
    publish(channel, "delayed", "full", b"filler")
    publish(channel, "delayed", "full", b"nacked", 1)
    publish(channel, "delayed", "late", b"returned", 1)
    wait_until(lambda: tarry.metric("release_failures_total") >= 2)
    assert bodies(receive(channel, "full", 2)) == [b"filler", b"nacked"]
    assert receive_one(channel, declare_queue(channel, "late", "delayed")).body == b"returned"


def test_direct_reply_to_works_undelayed_and_is_refused_when_held(channel, direct):
    declare_queue(direct)
    replies = []
    channel.basic_consume("amq.rabbitmq.reply-to", lambda *delivery: replies.append(delivery[3]), auto_ack=True)
    publish(channel, "", "q", reply_to="amq.rabbitmq.reply-to")
    address = receive_one(direct).properties.reply_to

    # Asking the broker about this publish must not send an empty reply ahead of it.
    publish(channel, "", address, b"reply", 100)
    while not replies:
        channel.connection.process_data_events(1)
    assert replies == [b"reply"]
    with refused(406, "amq.rabbitmq.reply-to"):
        publish(channel, "", "q", delay=100, reply_to="amq.rabbitmq.reply-to")


def test_dead_letters_into_a_delayed_exchange_are_not_held_and_tarry_warns(tarry, channel):
    declare_queue(channel, "q", declare_delayed(channel, "retries", "fanout"))
    declare_queue(channel, "work", arguments={"x-dead-letter-exchange": "retries", "x-message-ttl": 0})
    tarry.wait_log(r"work.*retries.*from_queue")
    publish(channel, "", "work", b"dead")
    assert "x-delay-id" not in receive_one(channel).headers
