"""The recipes of docs/recipes.md, with shorter times."""

import time
from datetime import datetime, timedelta, timezone

import pytest

from support import amqp, held, wait_until
from support.amqp import HOUR_MS, bodies, declare_queue, publish, receive, receive_one

FULL = {"x-max-length": 0, "x-overflow": "reject-publish"}


def test_an_unpaid_order_times_out_and_paying_cancels_that_for_good(start_tarry, open_channel, direct):
    tarry = start_tarry({"routes": [{"match": {"exchange": "orders", "routing_key": "created.#"}, "delay": "4s",
                                     "to": {"routing_key": "timeout"}}]})
    direct.exchange_declare("orders", "topic")
    declare_queue(direct, "timeouts", "orders", "timeout")
    declare_queue(direct, "others", "orders", "created.#")
    channel = open_channel(tarry)
    publish(channel, "orders", "created.eu", b"paid", headers={"x-delay-key": 1041})
    sent = publish(channel, "orders", "created.eu", b"unpaid", headers={"x-delay-key": 1042})
    held.cancel(channel, "1041", "orders", "created.eu")
    tarry.kill()
    tarry.start()

    timeout = receive_one(direct, "timeouts")
    assert (timeout.body, timeout.method.routing_key) == (b"unpaid", "timeout")
    assert timeout.at >= sent + 4
    assert held.drain(tarry, direct, "timeouts") == []
    assert amqp.depth(direct, "others") == 0


@pytest.mark.parametrize("first, moved", [(3600, 1), (2, 3)], ids=["earlier", "later"])
def test_one_publish_moves_a_meeting_reminder(tarry, channel, direct, first, moved):
    declare_queue(channel)
    now = datetime.now(timezone(timedelta(hours=5, minutes=30)))
    for body, seconds in (b"first", first), (b"moved", moved):
        at = now + timedelta(seconds=seconds)
        publish(channel, "", "q", body, headers={"x-deliver-at": at.isoformat(), "x-delay-key": "meeting-7", "room": 4})
    reminder = receive_one(direct)
    assert reminder.body == b"moved"
    assert reminder.at >= at.timestamp()
    assert set(reminder.headers) == {"room", "x-delay-id"}
    assert held.drain(tarry, direct) == []


def test_x_deliver_at_in_every_spelling(tarry, channel, open_channel):
    declare_queue(channel)
    at = int(time.time()) + 3600
    moment = datetime.fromtimestamp(at, timezone.utc)
    spellings = [at * 1000, str(at * 1000), moment, f"{moment:%FT%TZ}", moment.astimezone(timezone.max).isoformat()]
    for spelling in spellings:
        publish(channel, "", "q", b"", 1000, {"x-deliver-at": spelling})
    assert [held.due(message) for message in tarry.messages()] == [at] * len(spellings)

    sent = publish(channel, "", "q", b"the delay is later", 300, {"x-deliver-at": "2001-01-01T00:00:00Z"})
    assert receive_one(channel).at >= sent + 0.3
    publish(channel, "", "q", b"past", headers={"x-deliver-at": "2001-01-01T00:00:00Z"})
    assert receive_one(channel).body == b"past"
    for value, why in (at, "ambiguous"), (f"{moment:%FT%T}", "ambiguous"), ("noon", "RFC"), (at * 10**6, "max_delay"):
        with amqp.refused(406, "x-deliver-at", why):
            publish(open_channel(tarry), "", "q", headers={"x-deliver-at": value})


@pytest.mark.parametrize("mode, survivor", [(None, b"99"), ("replace", b"99"), ("keep", b"0")])
def test_a_burst_of_updates_gives_one_message(tarry, channel, mode, survivor):
    declare_queue(channel)
    for number in range(100):
        held.put(channel, "product-7", str(number), mode=mode)
    assert held.release_all(tarry, channel) == [survivor]


def declare_wait_queue(channel):
    channel.exchange_declare("normal.exchange")
    declare_queue(channel, "wait", "normal.exchange",
                  arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"})
    declare_queue(channel)


def publish_long_then_short(channel):
    return {body: publish(channel, "normal.exchange", "wait", body, expiration=expiration)
            for body, expiration in [(b"long", "3000"), (b"short", "1000")]}


BY_EXPIRATION = {"routes": [{"match": {"exchange": "normal.exchange"}, "delay_from": "expiration"}]}


def test_a_ttl_application_is_freed_of_head_of_line_blocking(start_tarry, open_channel, direct):
    declare_wait_queue(direct)
    publish_long_then_short(direct)
    assert bodies(receive(direct, count=2)) == [b"long", b"short"]

    channel = open_channel(start_tarry(BY_EXPIRATION))
    sent = publish_long_then_short(channel)
    short, long = receive(direct, count=2)
    assert (short.body, long.body) == (b"short", b"long")
    assert short.at >= sent[b"short"] + 1 and long.at >= sent[b"long"] + 3
    assert [(death["queue"], death["reason"]) for death in short.headers["x-death"]] == [("wait", "expired")]

    publish(channel, "normal.exchange", "wait", b"no expiration")
    assert "x-delay-id" not in receive_one(direct, "wait").headers


def test_a_ttl_application_switches_over_with_a_backlog(start_tarry, open_channel, direct):
    channel = open_channel(start_tarry(BY_EXPIRATION))
    declare_wait_queue(direct)
    backlog = publish(direct, "normal.exchange", "wait", b"backlog", expiration="2000")
    sent = publish_long_then_short(channel)
    arrived = {delivery.body: delivery.at for delivery in receive(direct, count=3)}
    assert list(arrived) == [b"backlog", b"short", b"long"]
    assert arrived[b"short"] >= backlog + 2 and arrived[b"long"] >= sent[b"long"] + 3


def test_a_wait_queue_cannot_be_declared_anew_with_another_ttl(channel):
    declare_queue(channel, "wait", arguments={"x-message-ttl": 30_000})
    with amqp.refused(406, "x-message-ttl"):
        declare_queue(channel, "wait", arguments={"x-message-ttl": 10_000})


def test_fixed_delays_by_routing_key_go_past_the_old_wait_queues(start_tarry, open_channel, direct):
    tarry = start_tarry({"routes": [
        {"match": {"exchange": "X", "routing_key": key}, "delay": delay, "to": {"exchange": "Y", "routing_key": "YD"}}
        for key, delay in [("XA", "500ms"), ("XB", "2s")]]})
    for exchange in "X", "Y":
        direct.exchange_declare(exchange)
    old = [declare_queue(direct, key, "X") for key in ("XA", "XB")] + [declare_queue(direct, "copy", "Y")]
    declare_queue(direct, "q", "Y", "YD")
    channel = open_channel(tarry)
    sent = {key: publish(channel, "X", key, key, headers={"CC": ["copy"]}) for key in ("XB", "XA")}
    a, b = receive(direct, count=2)
    assert (a.body, b.body) == (b"XA", b"XB")
    assert a.at >= sent["XA"] + 0.5 and b.at >= sent["XB"] + 2
    assert set(a.headers) == {"x-delay-id"}
    assert [amqp.depth(direct, queue) for queue in old] == [0, 0, 0]

    sent = publish(channel, "X", "XA", b"its own time", 60_000)
    assert held.due(tarry.messages()[-1]) >= sent + 60


def test_max_delay_and_hold_false_on_a_route(start_tarry, open_channel):
    tarry = start_tarry({"routes": [{"match": {"routing_key": "q"}, "hold": False}, {"max_delay": "1m"}]})
    channel = open_channel(tarry)
    declare_queue(channel)
    headers = {"x-delay": HOUR_MS, "x-delay-key": "k", "x-delay-mode": "nonsense", "x-deliver-at": "noon"}
    publish(channel, "", "q", headers=headers)
    assert receive_one(channel).headers == headers
    held.cancel(channel, "k")
    assert amqp.depth(channel) == 0

    publish(channel, "", "other", b"", 60_000)
    with amqp.refused(406, "x-delay", "max_delay"):
        publish(channel, "", "other", b"", 60_001)
    assert len(tarry.messages()) == 1


@pytest.mark.parametrize("failure", ["unroutable", "nacked"])
def test_a_route_says_what_becomes_of_a_failed_release(start_tarry, open_channel, direct, failure):
    remedies = "retry", "park", "drop"
    tarry = start_tarry({"routes": [{"match": {"routing_key": remedy}, failure: remedy} for remedy in remedies]})
    channel = open_channel(tarry)
    for remedy in remedies:
        if failure == "nacked":
            declare_queue(direct, "full", "amq.direct", remedy, FULL)
            declare_queue(direct, "roomy", "amq.direct", remedy)
        publish(channel, "amq.direct", remedy, remedy, 1)
    held.wait_failures(tarry, 4, reason=failure)
    [parked] = held.wait_parked(tarry)
    assert (parked["routing_key"], parked["attempts"]) == ("park", 1) and failure in parked["last_error"]
    assert sorted(message["routing_key"] for message in tarry.messages()) == ["park", "retry"]
    assert tarry.metric("dropped_total") == 1

    direct.queue_delete("full")
    declare_queue(direct, "roomy", "amq.direct", "retry")
    tarry.wait_metric("released_total", 1)
    got = receive(direct, "roomy", amqp.depth(direct, "roomy"))
    retried = [delivery.headers["x-delay-id"] for delivery in got if delivery.body == b"retry"]
    assert len(set(retried)) == 1
    if failure == "nacked":
        assert len(retried) >= 3 and (bodies(got).count(b"park"), bodies(got).count(b"drop")) == (1, 1)
    else:
        assert bodies(got) == [b"retry"]


def test_a_rejected_message_comes_back_with_back_off_and_is_then_parked(start_tarry, direct, vhost):
    declare_queue(direct, "orders.retry")
    declare_queue(direct, "orders", arguments={"x-dead-letter-exchange": "",
                                               "x-dead-letter-routing-key": "orders.retry"})
    tarry = start_tarry({"routes": [{"from_queue": "orders.retry", "vhost": vhost, "backoff": ["200ms", "600ms", "1s"],
                                     "to": {"exchange": "", "routing_key": "orders"}}]})
    publish(direct, "", "orders", b"poison", message_id="m")
    deliveries = direct.consume("orders", inactivity_timeout=30)
    rejected = 0
    for attempt, wait in [(None, 0), (1, 0.2), (2, 0.6), (3, 1)]:
        method, properties, body = next(deliveries)
        assert time.time() >= rejected + wait
        assert (body, properties.message_id) == (b"poison", "m")
        assert (properties.headers or {}).get("x-delay-attempt") == attempt
        rejected = time.time()
        direct.basic_reject(method.delivery_tag, requeue=False)
    [parked] = held.wait_parked(tarry)
    assert "backoff ran out after 3" in parked["last_error"]

    tarry.cli("release", "--state", "parked")
    assert next(deliveries)[2] == b"poison"


def test_after_an_outage_a_flood_is_spread_and_the_stale_is_parked(
        start_tarry, start_relay, broker, open_channel, direct):
    relay = start_relay(broker)
    tarry = start_tarry({"routes": [{"match": {"routing_key": "flood"}, "release_rate": "20/s"},
                                    {"match": {"routing_key": "fresh"}, "max_lateness": "500ms"}]}, upstream=relay)
    for key in "flood", "fresh", "other":
        declare_queue(direct, "q", "amq.direct", key)
    tarry.cli("pause")
    channel = open_channel(tarry)
    for number in range(80):
        publish(channel, "amq.direct", "flood", str(number), 1)
    publish(channel, "amq.direct", "fresh", b"stale", 1)
    publish(channel, "amq.direct", "other", b"other", 1)
    relay.refuse()
    wait_until(lambda: not tarry.ready())
    tarry.cli("resume")
    time.sleep(0.6)
    back = time.time()
    relay.resume()

    got = receive(direct, count=81)
    flood = [delivery for delivery in got if delivery.body != b"other"]
    assert bodies(flood) == [b"%d" % number for number in range(80)]
    assert all(delivery.at >= back + (number - 1) / 20 for number, delivery in enumerate(flood))
    assert bodies(got).index(b"other") < 20
    [parked] = held.wait_parked(tarry)
    assert parked["routing_key"] == "fresh" and "max_lateness" in parked["last_error"]
    assert held.release_all(tarry, direct) == [b"stale"]
