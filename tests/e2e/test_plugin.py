"""Applications written for the delayed-message plugin: declares, routing, and where tarry differs on purpose."""

import pika
import pytest
from pika import spec

from support import wait_until
from support.amqp import (HOUR_MS, assert_held, assert_round_trip, bodies, declare_delayed, declare_queue, depth,
                          publish, receive, receive_one, refused)
from support.raw import delay_field, method_frame, publish_frames

DIRECT_REPLY = "amq.rabbitmq.reply-to"
PLUGINS_RULE = {"routes": [{"hold": False}]}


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


def test_declaring_an_ordinary_exchange_as_delayed_compares_the_type_but_not_the_argument(channel, direct):
    for name in "delayed", "other":
        direct.exchange_declare(name, "direct", durable=True)
    declare_delayed(channel)
    channel.exchange_declare("delayed", "x-delayed-message", passive=True)
    with refused(406, "inequivalent arg 'type'"):
        declare_delayed(channel, "other", "topic")


def test_a_redeclare_may_have_no_delayed_type_or_another(tarry, channel, open_channel, broker, vhost):
    declare_queue(channel, "q", declare_delayed(channel))
    listener = open_channel(tarry)
    for arguments in None, {"x-delayed-type": "topic"}:
        listener.exchange_declare("delayed", "x-delayed-message", durable=True, arguments=arguments)
    assert broker.api("GET", "exchanges", vhost, "delayed")["type"] == "direct"
    assert_round_trip(channel, listener, "delayed")


def test_a_declare_with_no_type_makes_an_exchange_delayed_only_for_a_user_who_may_configure_it(
        start_tarry, direct, open_channel, make_user):
    tarry = start_tarry(PLUGINS_RULE)
    direct.exchange_declare("delayed", "fanout", durable=True)
    with refused(403):
        open_channel(tarry, make_user(configure="^$")).exchange_declare("delayed", "x-delayed-message", durable=True)
    assert tarry.api("exchanges").json()["delayed"] == []
    channel = open_channel(tarry)
    channel.exchange_declare("delayed", "x-delayed-message", durable=True)
    declare_queue(channel, "q", declare_delayed(channel, kind="topic"))
    assert_round_trip(channel, channel, "delayed", "any key")


def test_an_exchange_that_was_deleted_past_tarry_is_declared_anew_with_another_type(channel, direct, broker, vhost):
    direct.exchange_delete(declare_delayed(channel))
    declare_delayed(channel, kind="topic")
    assert broker.api("GET", "exchanges", vhost, "delayed")["type"] == "topic"


@pytest.mark.sqlite
def test_a_repeated_declare_writes_nothing_to_the_store(tarry, channel):
    log = tarry.data_dir / "tarry.db-wal"
    declare_delayed(channel)
    before = log.read_bytes()
    for _ in range(20):
        declare_delayed(channel)
    assert log.read_bytes() == before
    declare_delayed(channel, "new")
    assert log.read_bytes() != before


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


def test_under_the_plugins_rule_an_exchange_holds_from_its_declare_to_its_delete(start_tarry, open_channel):
    tarry = start_tarry(PLUGINS_RULE)
    channel = open_channel(tarry)
    declare_queue(channel, "q", declare_delayed(channel))
    assert_round_trip(channel, channel, "delayed")
    publish(channel, "", "q", delay=HOUR_MS)
    assert receive_one(channel).headers == {"x-delay": HOUR_MS}
    tarry.wait_metric("pending_messages", 0)

    declare_queue(channel, "q", declare_delayed(channel, "last"))
    tarry.kill()
    channel = open_channel(tarry.start())
    assert_round_trip(channel, channel, "last")

    channel.exchange_delete("delayed")
    channel.exchange_declare("delayed", durable=True)
    declare_queue(channel, "q", "delayed")
    publish(channel, "delayed", "q", delay=HOUR_MS)
    publish(open_channel(tarry.restart()), "delayed", "q", delay=HOUR_MS)
    assert [delivery.headers for delivery in receive(open_channel(tarry), count=2)] == [{"x-delay": HOUR_MS}] * 2


def test_a_forward_by_spring_is_held_again_only_by_a_new_delay_or_a_delayed_exchange(tarry, channel):
    """Spring AMQP forwards a received message with its x-delay positive again."""
    declare_queue(channel, "q", declare_delayed(channel))
    forwarded = {**assert_round_trip(channel, channel, "delayed").headers, "x-delay": 200}
    for _ in "the next service", "the one after it":
        publish(channel, "", "q", headers=forwarded)
        assert receive_one(channel).headers == forwarded
    assert tarry.metric("held_again_total") == 0
    for exchange, delay in ("delayed", 200), ("", 201):
        sent = publish(channel, exchange, "q", headers={**forwarded, "x-delay": delay})
        assert_held(receive_one(channel), sent, delay)
    assert tarry.metric("held_again_total") == 2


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


def test_direct_reply_to_works_for_held_requests_and_held_replies(channel, direct):
    declare_queue(direct)
    replies = []
    # Each consumer has an address of its own.
    for request_delay, reply_delay in (None, 100), (100, None), (1, None):
        consumer = channel.basic_consume(DIRECT_REPLY, lambda *delivery: replies.append(delivery[3]), auto_ack=True)
        sent = publish(channel, "", "q", delay=request_delay, mandatory=True, reply_to=DIRECT_REPLY)
        request = receive_one(direct)
        if request_delay:
            assert_held(request, sent, request_delay)
        # Asking the broker about this publish must not send an empty reply ahead of it.
        publish(channel, "", request.properties.reply_to, b"reply", reply_delay)
        wait_until(lambda: channel.connection.process_data_events(0.05) or replies)
        assert replies == [b"reply"]
        replies.clear()
        channel.basic_cancel(consumer)
    with refused(406, "reply consumer does not exist"):
        publish(channel, "", "q", delay=100, reply_to=DIRECT_REPLY)


def test_a_held_request_with_direct_reply_to_is_refused_where_tarry_cannot_learn_the_address(tarry, connect, make_user):
    narrow, transactional = connect(tarry, make_user(write="^amq.direct$")).channel(), connect(tarry).channel()
    narrow.confirm_delivery()
    transactional.tx_select()
    for channel, cure in (narrow, "default exchange"), (transactional, "transactions"):
        channel.basic_consume(DIRECT_REPLY, print, auto_ack=True)
        with refused(406, DIRECT_REPLY, cure):
            publish(channel, "amq.direct", "q", delay=100, reply_to=DIRECT_REPLY)
            channel.tx_commit()


def test_a_route_can_name_exchanges_by_a_pattern(start_tarry, open_channel):
    channel = open_channel(start_tarry({"routes": [{"match": {"exchange_pattern": "*_delay"}}, {"hold": False}]}))
    for name in "mail_delay", "mail_delayed":
        channel.exchange_declare(name)
        declare_queue(channel, "q", name)
    assert_round_trip(channel, channel, "mail_delay")
    publish(channel, "mail_delayed", "q", delay=HOUR_MS)
    assert receive_one(channel).headers == {"x-delay": HOUR_MS}


def test_unroutable_at_the_top_level_is_the_default_for_all_routes(start_tarry, open_channel):
    tarry = start_tarry({"unroutable": "drop", "routes": [
        {"match": {"routing_key": "routed"}}, {"match": {"routing_key": "parked"}, "unroutable": "park"}]})
    for key in "routed", "unrouted", "parked":
        publish(open_channel(tarry), "amq.direct", key, delay=1)
    tarry.wait_metric("dropped_total", 2)
    wait_until(lambda: [message["routing_key"] for message in tarry.messages("--state", "parked")] == ["parked"])


def test_a_delivery_that_went_past_tarry_is_counted_and_logged(tarry, channel, direct, vhost):
    declare_queue(channel, "q", declare_delayed(channel))
    declare_queue(channel, "q", "amq.direct")
    assert_round_trip(channel, channel, "delayed")
    for exchange, headers in [("amq.direct", {"x-delay": 5}), ("delayed", {"x-delay": -5}), ("delayed", {"x-delay": 0}),
                              ("delayed", {"x-delay": "soon"}), ("delayed", {"x-delay": 5, "x-delay-id": "held"})]:
        publish(direct, exchange, "q", headers=headers)
        receive_one(channel)
    assert tarry.metric("bypassed_total") == 0

    publish(direct, "delayed", "q", delay=HOUR_MS)
    channel.basic_reject(channel.basic_get("q")[0].delivery_tag)
    publish(direct, "delayed", "q", delay="5000")
    receive(channel, count=2)
    assert tarry.metric("bypassed_total", vhost=vhost, exchange="delayed") == 2
    tarry.wait_log("reached the delayed exchange 'delayed'.* past tarry")
