"""Inlets, and the declares and binds that point into a delayed exchange."""

import time

import pytest
from pika import spec

from support import wait_until
from support.amqp import (HOUR_MS, assert_held, assert_round_trip, bodies, collect, declare_delayed, declare_queue,
                          depth, publish, receive, receive_one, refused)
from support.inlets import INLET, declare_retry, wait_inlet, with_inlet
from support.raw import delay_field, method_frame, publish_frames

PLUGINS_RULE = {"routes": [{"hold": False}]}
TO_RETRY = {"x-dead-letter-exchange": "retry"}


def reject_next(channel, queue):
    """Returns the time just before it did."""
    method = wait_until(lambda: channel.basic_get(queue)[0])
    rejected = time.time()
    channel.basic_reject(method.delivery_tag, requeue=False)
    return rejected


def test_an_unchanged_retry_loop_waits_and_doubles_nothing_after_a_restart(start_tarry, open_channel, vhost):
    tarry = start_tarry(with_inlet(vhost, backoff=["300ms", "600ms"]))
    for _ in "the first start", "the second":
        channel = open_channel(tarry)
        declare_queue(channel, "work", declare_delayed(channel, "retry"), arguments={**TO_RETRY, "x-max-length": 9})
    publish(channel, "", "work", b"job")
    for wait in 0.3, 0.6:
        rejected = reject_next(channel, "work")
        wait_until(lambda: depth(channel, "work") == 1)
        assert time.time() >= rejected + wait
    reject_next(channel, "work")
    parked, = wait_until(lambda: tarry.messages("--state", "parked"))
    assert (parked["exchange"], parked["routing_key"], depth(channel, "work")) == ("retry", "work", 0)


def test_a_dead_letter_waits_for_the_delay_that_it_was_published_with(start_tarry, open_channel, vhost):
    channel = open_channel(start_tarry(with_inlet(vhost)))
    declare_retry(channel)
    declare_queue(channel, "work", arguments=TO_RETRY)
    publish(channel, "", "work", b"job", 500)
    rejected = reject_next(channel, "work")
    delivery = receive_one(channel)
    assert_held(delivery, rejected, 500)
    assert (delivery.method.exchange, delivery.method.routing_key) == ("retry", "work")
    assert delivery.headers["x-delay"] == -500


def test_x_death_counts_every_round_of_a_retry_loop_once(start_tarry, open_channel, vhost):
    channel = open_channel(start_tarry(with_inlet(vhost)))
    declare_queue(channel, "work", declare_delayed(channel, "retry"), arguments=TO_RETRY)
    publish(channel, "", "work")
    counts = []
    for round_ in range(6):
        method, properties, _ = wait_until(lambda: (got := channel.basic_get("work"))[0] and got)
        counts.append([(death["queue"], death["count"]) for death in (properties.headers or {}).get("x-death", [])])
        if round_ == 3:  # a consumer's own publish is no death
            publish(channel, INLET, "work", headers=properties.headers)
            channel.basic_ack(method.delivery_tag)
        else:
            channel.basic_reject(method.delivery_tag, requeue=False)
    assert counts == [[], *([("work", count)] for count in (1, 2, 3, 3, 4))]


def test_backoff_does_not_shorten_a_time_that_the_message_names(start_tarry, direct, vhost):
    declare_retry(direct)
    wait_inlet(start_tarry(with_inlet(vhost, backoff=["1ms"])))
    publish(direct, INLET, "k", b"far", headers={"x-deliver-at": "2035-01-01T00:00:00Z"})
    sent = publish(direct, INLET, "k", b"near", 500)
    delivery = receive_one(direct)
    assert delivery.body == b"near"
    assert_held(delivery, sent, 500)


def test_an_exchange_and_its_inlet_share_their_keys_whatever_the_other_routes(start_tarry, open_channel, vhost):
    inlet_route, plugins_rule = with_inlet(vhost)["routes"]
    for routes in [plugins_rule, inlet_route], [inlet_route]:
        tarry = wait_inlet(start_tarry({"routes": routes}))
        channel = open_channel(tarry)
        declare_retry(channel)
        assert_round_trip(channel, channel, "retry")
        publish(channel, INLET, "k", delay=HOUR_MS, headers={"x-delay-key": "a"})
        tarry.wait_metric("pending_messages", 1)
        publish(channel, "retry", "k", headers={"x-delay-cancel": "a"})
        tarry.wait_metric("cancelled_total", 1)
        tarry.stop()


def test_an_internal_exchange_gets_what_is_bound_into_it_and_a_missing_one_cannot_be_bound(start_tarry, open_channel,
                                                                                           vhost):
    tarry = start_tarry(with_inlet(vhost))
    with refused(404):
        open_channel(tarry).exchange_bind("retry", "amq.fanout")
    channel = open_channel(tarry)
    declare_queue(channel, "q", declare_delayed(channel, "retry", internal=True))
    channel.exchange_bind("retry", "amq.fanout")
    assert_round_trip(channel, channel, "amq.fanout")


def test_an_inlet_that_loses_its_route_is_named_in_the_log_and_in_a_refusal(start_tarry, open_channel, vhost):
    tarry = start_tarry(with_inlet(vhost))
    declare_queue(open_channel(tarry), "work", arguments=TO_RETRY)
    tarry.reload({})
    tarry.wait_log("the inlet 'retry.tarry' has no route")
    with refused(406, "give tarry that route again"):
        declare_queue(open_channel(tarry), "work", arguments=TO_RETRY)


def test_publishing_to_the_inlet_is_like_publishing_through_tarry(start_tarry, direct, vhost):
    declare_retry(direct)
    slow = {"match": {"vhost": vhost, "exchange": "retry", "routing_key": "slow"}, "delay": "1h"}
    tarry = wait_inlet(start_tarry(with_inlet(vhost, slow)))
    publish(direct, INLET, "slow", b"by its route")
    for key, body in ("a", b"replaced"), ("b", b"cancelled"):
        publish(direct, INLET, "k", body, HOUR_MS, {"x-delay-key": key})
    publish(direct, INLET, "k", headers={"x-delay-cancel": "b"})
    publish(direct, INLET, "k", b"unreadable", "soon")
    publish(direct, INLET, "k", b"at once")
    sent = publish(direct, INLET, "k", b"last", 300, {"x-delay-key": "a", "own": 1}, message_id="m")
    first, last = receive(direct, count=2)
    assert (first.body, last.body, last.headers["own"], last.properties.message_id) == (b"at once", b"last", 1, "m")
    assert_held(last, sent, 300)
    wait_until(lambda: sorted(message["state"] for message in tarry.messages()) == ["parked", "pending"])


def test_nothing_is_lost_while_tarry_is_down_and_a_copied_stamp_makes_nothing_early(start_tarry, direct, vhost):
    declare_retry(direct)
    tarry = wait_inlet(start_tarry(with_inlet(vhost)))
    tarry.kill()
    for number in range(300):
        publish(direct, INLET, "k", b"%d" % number, 1000, {"timestamp_in_ms": int(time.time() - 3600) * 1000})
    started = time.time()
    tarry.start()
    deliveries = receive(direct, count=300)
    assert bodies(deliveries) == [b"%d" % number for number in range(300)]
    assert_held(deliveries[0], started, 1000)


def test_a_redelivery_by_the_inlets_queue_does_not_show(start_tarry, direct, vhost):
    declare_retry(direct)
    tarry = wait_inlet(start_tarry(with_inlet(vhost)))
    tarry.stop()
    publish(direct, INLET, "k", delay=1)
    delivery_tag = next(direct.consume(INLET))[0].delivery_tag
    direct.cancel()
    direct.basic_reject(delivery_tag)
    tarry.start()
    assert set(receive_one(direct).headers) == {"x-delay", "x-delay-id"}


def test_a_messages_expiration_does_not_run_out_in_the_inlet(start_tarry, direct, vhost):
    direct.exchange_declare("retry")
    for queue in "q", "copy":
        declare_queue(direct, queue, "retry")
    tarry = wait_inlet(start_tarry(with_inlet(vhost)))
    tarry.stop()
    publish(direct, INLET, "q", b"keyed", 300, {"x-delay-key": "k"}, expiration="50")
    publish(direct, INLET, "q", b"expired", HOUR_MS, {"CC": ["copy"]}, expiration="3000")
    wait_until(lambda: depth(direct, INLET + ".expired") == 2)
    publish(direct, INLET, "q", b"fresh", 300)
    tarry.start()
    assert receive_one(direct).body == b"fresh"
    assert "overtaken" in tarry.messages("--state", "parked")[0]["last_error"]
    tarry.cli("release", "--state", "pending")
    for queue in "copy", "q":
        delivery = receive_one(direct, queue)
        assert (delivery.body, delivery.method.routing_key, delivery.properties.expiration) == (b"expired", "q", "3000")
        assert set(delivery.headers) - {"x-delivery-count"} == {"CC", "x-delay", "x-delay-id"}


def test_bindings_and_alternate_exchanges_are_pointed_at_the_inlet(start_tarry, open_channel, direct, vhost):
    declare_retry(direct)
    direct.exchange_declare("events")
    direct.exchange_bind("retry", "events", "k")  # from before there was an inlet
    channel = open_channel(start_tarry(with_inlet(vhost)))
    channel.exchange_bind("retry", "events", "k")
    channel.exchange_declare("orders", arguments={"alternate-exchange": "retry"})
    for exchange in "events", "orders":
        assert_round_trip(direct, direct, exchange, "k")
    channel.exchange_unbind("retry", "events", "k")
    publish(direct, "events", "k")
    assert collect(direct, "q", 0.5) == []


def test_requests_with_no_wait_get_no_reply(start_tarry, direct, raw, vhost):
    declare_retry(direct)
    client = raw(start_tarry(with_inlet(vhost))).open_channel(confirm=True)
    requests = [spec.Queue.Declare(queue="work", durable=True, nowait=True, arguments=TO_RETRY),
                spec.Queue.Bind(queue="work", exchange="amq.direct", nowait=True),
                spec.Basic.Consume(queue="work", consumer_tag="c", nowait=True),
                spec.Basic.Cancel(consumer_tag="c", nowait=True),
                spec.Queue.Delete(queue="work", nowait=True),
                spec.Exchange.Bind(destination="retry", source="amq.fanout", nowait=True)]
    client.write(*(method_frame(1, request) for request in requests),
                 *publish_frames(1, "amq.fanout", "", b"m", delay_field(1)))
    client.expect(spec.Basic.Ack)
    assert receive_one(direct).headers["x-delay"] == -1
    client.sync()


def test_a_binding_that_leads_back_to_the_inlet_makes_no_loop(start_tarry, open_channel, vhost):
    tarry = start_tarry(with_inlet(vhost))
    channel = open_channel(tarry)
    declare_retry(channel)
    channel.exchange_bind("amq.fanout", "retry")
    channel.exchange_bind("retry", "amq.fanout")
    for _ in range(3):
        publish(channel, "amq.fanout", "", b"m", 1)
    assert len(collect(channel, "q", 2)) == 3
    tarry.stop()
    assert depth(open_channel(tarry.start()), INLET) == 0


@pytest.mark.parametrize("part", ["exchange", "queue"])
def test_a_deleted_inlet_comes_back(start_tarry, direct, broker, vhost, part):
    declare_retry(direct)
    wait_inlet(start_tarry(with_inlet(vhost)))
    getattr(direct, f"{part}_delete")(INLET)
    wait_until(lambda: (INLET, INLET) in [(binding["source"], binding["destination"])
                                          for binding in broker.api("GET", "bindings", vhost)])
    assert_round_trip(direct, direct, INLET)


def test_an_inlet_that_cannot_be_declared_shows_and_nothing_is_pointed_at_it(start_tarry, open_channel, make_user,
                                                                             broker, vhost):
    tarry = start_tarry(with_inlet(vhost), account=(account := make_user(configure="^$")))
    with refused(406, INLET, "ACCESS_REFUSED"):
        declare_queue(open_channel(tarry), "work", arguments=TO_RETRY)
    assert "DOWN" in tarry.cli("status").stdout and tarry.metric("inlet_down") == 1
    check = tarry.cli("check", "--upstream-too", check=False)
    assert check.returncode != 0 and "needs configure permission" in check.stdout + check.stderr

    broker.permit(account, vhost, configure=r"^retry\.tarry$", write=r"^retry(\.tarry)?$", read=r"^retry\.tarry$")
    tarry.cli("check", "--upstream-too")
    declare_queue(open_channel(tarry), "work", arguments=TO_RETRY)
    tarry.wait_log(r"can expire in the inlet.*retry\.tarry\.expired")


def test_the_brokers_refusal_of_a_pointer_at_the_inlet_names_the_cure(start_tarry, open_channel, direct, make_user,
                                                                      vhost):
    declare_queue(direct, "old", arguments=TO_RETRY)
    tarry = start_tarry(with_inlet(vhost))
    with refused(406, "tarry migrate --apply"):
        declare_queue(open_channel(tarry), "old", arguments=TO_RETRY)
    with refused(403, "write permission", INLET):
        declare_queue(open_channel(tarry, make_user(write="^retry$")), "new", arguments=TO_RETRY)


def test_with_rewrite_declares_off_a_pointer_works_before_and_after_a_migration(start_tarry, open_channel, direct,
                                                                                vhost):
    declare_queue(direct, "old", arguments=TO_RETRY)
    channel = open_channel(start_tarry({"rewrite_declares": False, **with_inlet(vhost)}))
    for queue in "old", "new", "new":
        declare_queue(channel, queue, arguments=TO_RETRY)
    declare_queue(direct, "new", arguments={"x-dead-letter-exchange": INLET})


POINTERS = {
    "dead letters": lambda channel: declare_queue(channel, "work", arguments=TO_RETRY),
    "alternate": lambda channel: channel.exchange_declare("orders", arguments={"alternate-exchange": "retry"}),
    "binding": lambda channel: channel.exchange_bind("retry", "amq.direct"),
}


@pytest.mark.parametrize("pointer", POINTERS)
@pytest.mark.parametrize("pointer_first", [False, True])
def test_under_the_plugins_rule_a_pointer_with_no_inlet_is_refused(start_tarry, open_channel, direct, vhost, pointer,
                                                                   pointer_first):
    direct.exchange_declare("retry", durable=True)
    tarry = start_tarry(PLUGINS_RULE)
    first, second = [lambda channel: declare_delayed(channel, "retry"), POINTERS[pointer]][::-1 if pointer_first else 1]
    first(open_channel(tarry))
    with refused(406, f'{{match: {{vhost: "{vhost}", exchange: "retry"}}, inlet: true}}'):
        second(open_channel(tarry))
    assert tarry.metric("refused_total", reason="needs_inlet") == 1


@pytest.mark.parametrize("match", [{"exchange": "amq.direct"}, {"exchange_pattern": "amq.*"}, {"routing_key": "k"}])
def test_a_narrow_hold_false_makes_a_pointer_need_an_inlet_too(start_tarry, open_channel, match):
    tarry = start_tarry({"routes": [{"match": match, "hold": False}]})
    declare_delayed(open_channel(tarry), "retry")
    for pointer in "dead letters", "binding":
        with refused(406, "inlet: true"):
            POINTERS[pointer](open_channel(tarry))


def test_an_exclusive_queue_is_forgotten_with_its_connection(tarry, channel, open_channel):
    declare_delayed(channel, "retry")
    owner = open_channel(tarry)
    owner.queue_bind(owner.queue_declare("", exclusive=True, arguments=TO_RETRY).method.queue, "amq.fanout")
    owner.connection.close()
    publish(channel, "amq.fanout", "", delay=HOUR_MS)


def test_a_pointer_needs_no_inlet_where_no_message_can_come_early(start_tarry, open_channel):
    channel = open_channel(start_tarry({"routes": [{"match": {"exchange": "unheld"}, "hold": False}, {"hold": False}]}))
    channel.exchange_bind(declare_delayed(channel, "retry"), declare_delayed(channel, "outer"))
    declare_delayed(channel, "other", arguments={"alternate-exchange": "retry"})
    declare_queue(channel, "work", arguments={"x-dead-letter-exchange": declare_delayed(channel, "unheld")})
    declare_queue(channel, "q", "retry")
    channel.exchange_bind("retry", "outer", "q")
    assert_round_trip(channel, channel, "outer")


def test_a_delay_on_the_way_to_a_retry_loop_is_ambiguous_until_a_route_decides(tarry, channel, open_channel, vhost):
    declare_queue(channel, "work", "amq.direct", arguments=TO_RETRY)
    channel.exchange_bind("amq.direct", "amq.fanout")
    publish(channel, "amq.direct", "work", delay=HOUR_MS)
    declare_delayed(channel, "retry")
    for exchange in "amq.direct", "amq.fanout", "":
        with refused(406, "ambiguous", 'exchange: "retry"}, inlet: true}', "{hold: false}"):
            publish(open_channel(tarry), exchange, "work", delay=HOUR_MS)
    for exchange, key in ("", "other"), ("amq.topic", "work"), ("retry", "work"):
        publish(channel, exchange, key, delay=HOUR_MS)
    publish(channel, "amq.direct", "work", headers={"x-deliver-at": "2035-01-01T00:00:00Z"})

    tarry.reload({"routes": [{"match": {"exchange": "amq.fanout"}}]})
    tarry.wait_log("reloaded")
    publish(channel, "amq.fanout", "work", delay=HOUR_MS)
    channel.queue_unbind("work", "amq.direct", "work")
    publish(channel, "amq.direct", "work", delay=HOUR_MS)
    channel.queue_delete("work")
    publish(channel, "", "work", delay=HOUR_MS)
    tarry.wait_metric("pending_messages", 8)


def test_a_declare_that_the_broker_refuses_makes_nobodys_delay_ambiguous(tarry, channel, open_channel, make_user):
    declare_delayed(channel, "retry")
    with refused(403):
        declare_queue(open_channel(tarry, make_user(configure="^$")), "q", arguments=TO_RETRY)
    assert_round_trip(channel, channel, "", declare_queue(channel))
