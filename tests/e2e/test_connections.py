"""Closing, heartbeats and back-pressure between a client and its broker connection."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika import spec

from support import wait_until
from support.amqp import HOUR_MS, declare_queue, publish, receive_one
from support.raw import HEARTBEAT, PROTOCOL_HEADER, delay_field, field, frame, long, method_frame, publish_frames

HELD = delay_field(HOUR_MS)
UNREADABLE = field("x-delay", "S", long(b"soon"))
CLOSE = method_frame(1, spec.Channel.Close(200, "", 0, 0))
BEAT = frame(HEARTBEAT, 0, b"")
MEGABYTE = bytes(1 << 20)


@pytest.fixture
def relay(start_relay, broker):
    return start_relay(broker)


@pytest.fixture
def relayed(start_tarry, relay):
    """A tarry that reaches the broker through `relay`."""
    return start_tarry(upstream=relay)


def assert_usable(client):
    client.open_channel(confirm=True).publish(1, "amq.direct", "q", b"m", HELD)
    assert client.expect(spec.Basic.Ack).delivery_tag == 1
    client.sync()


REFUSED = {"by tarry": publish_frames(1, "", "q", b"m", UNREADABLE),
           "by the broker when asked": publish_frames(1, "missing", "q", b"m", HELD),
           "by the broker": publish_frames(1, "missing", "q", b"m")}


@pytest.mark.parametrize("how", REFUSED)
def test_what_follows_a_refused_publish_is_discarded(tarry, direct, raw, how):
    declare_queue(direct)
    client = raw(tarry).open_channel()
    following = [*publish_frames(1, "", "q", b"undelayed"), method_frame(1, spec.Queue.Delete(queue="q"))]
    client.write(*REFUSED[how], *following)
    client.expect(spec.Channel.Close)
    client.write(*publish_frames(1, "", "q", b"held", delay_field(1)), *following)
    client.send(1, spec.Channel.CloseOk())
    client.open_channel().publish(1, "", "q", b"after reopening", delay_field(100))
    assert receive_one(direct).body == b"after reopening"


@pytest.mark.parametrize("how", REFUSED)
def test_closes_that_cross_leave_the_connection_usable(tarry, raw, how):
    client = raw(tarry)
    for answer_first in [False, True] * 10:
        client.open_channel().write(*REFUSED[how], *([] if answer_first else [CLOSE]))
        client.expect(spec.Channel.Close, 1)
        client.write(*([CLOSE] if answer_first else []), method_frame(1, spec.Channel.CloseOk()))
        client.expect(spec.Channel.CloseOk, 1)
    assert_usable(client)


def test_a_refusal_by_tarry_that_crosses_one_by_the_broker_closes_the_channel_once(tarry, raw):
    client = raw(tarry)
    for _ in range(20):
        client.open_channel().write(*REFUSED["by the broker"], *REFUSED["by tarry"])
        assert client.expect(spec.Channel.Close, 1).reply_code in (404, 406)
        client.send(1, spec.Channel.CloseOk())
    assert_usable(client)


def test_a_close_from_the_broker_may_come_in_the_middle_of_an_undelayed_publish(tarry, raw):
    client = raw(tarry).open_channel()
    *beginning, end = publish_frames(1, "", "q", bytes(9000))
    client.write(*REFUSED["by the broker"], *beginning)
    time.sleep(0.5)
    client.write(end)
    client.expect_close(404)
    assert_usable(client)


def test_a_refusal_closes_the_brokers_channel_too(tarry, direct, raw):
    publish(direct, "", declare_queue(direct), b"unacked")
    client = raw(tarry).open_channel()
    client.consume(no_ack=False)
    client.read_delivery()
    client.write(*REFUSED["by tarry"])
    client.expect_close(406)
    assert receive_one(direct).method.redelivered


def test_a_refusal_never_lands_inside_a_delivery(tarry, direct, raw):
    declare_queue(direct)
    for _ in range(20):
        publish(direct, "", "q", MEGABYTE)
    client = raw(tarry).open_channel()
    client.consume()
    client.write(*REFUSED["by tarry"])
    while isinstance(method := client.read().method, spec.Basic.Deliver):
        assert client.read_content()[1] == MEGABYTE
    assert method.reply_code == 406


def test_a_method_inside_a_held_message_closes_the_connection(tarry, raw):
    client = raw(tarry).open_channel()
    client.write(*publish_frames(1, "", "q", bytes(9000), HELD)[:3], method_frame(1, spec.Basic.Qos()))
    client.expect_close(505, channel=0)
    assert tarry.metric("accepted_total") == 0


def test_a_held_publish_on_a_channel_that_is_not_open_closes_the_connection(tarry, raw):
    client = raw(tarry)
    client.publish(1, "", "q", b"m", HELD)
    client.expect_close(504, channel=0)
    assert tarry.metric("accepted_total") == 0


def test_a_refused_connection_is_dropped_though_it_never_answers(tarry, raw):
    client = raw(tarry).open_channel()
    client.write(publish_frames(1, "", "q", b"m", HELD)[0], method_frame(1, spec.Basic.Qos()))
    client.expect(spec.Connection.Close)
    client.socket.settimeout(6)
    assert client.read() is None


def test_a_client_that_closes_gets_time_to_hang_up_first(tarry, raw):
    client = raw(tarry)
    started = time.monotonic()
    client.call(0, spec.Connection.Close(200, "", 0, 0), spec.Connection.CloseOk)
    assert client.read() is None
    assert time.monotonic() - started >= 1


def test_other_protocols_are_answered_with_the_0_9_1_header(tarry, raw):
    for greeting in b"AMQP\x00\x01\x00\x00", b"AMQP\x03\x01\x00\x00", b"GET / HTTP/1.1\r\n\r\n":
        client = raw(tarry, handshake=False)
        client.write(greeting)
        assert client.socket.makefile("rb").read() == PROTOCOL_HEADER


def test_when_the_client_goes_the_broker_is_told(tarry, direct, raw):
    publish(direct, "", declare_queue(direct), b"unacked")
    client = raw(tarry).open_channel()
    client.consume(no_ack=False)
    client.read_delivery()
    tarry.wait_metric("client_connections", 1)
    client.close()
    assert receive_one(direct).method.redelivered
    tarry.wait_metric("client_connections", 0)


def test_when_the_broker_closes_the_client_gets_its_reason(tarry, broker, make_user, raw):
    client = raw(tarry, user=(user := make_user()))
    broker.api("DELETE", "users", user.name)
    assert f"user '{user.name}' is deleted" in client.expect_close(320, channel=0)
    assert client.read() is None


def test_when_the_brokers_socket_drops_the_client_is_told(relayed, relay, raw):
    client = raw(relayed)
    relay.cut()
    client.expect_close(320, channel=0)
    assert client.read() is None


def test_a_client_busy_with_held_publishes_stays_alive_on_both_sides(tarry, raw):
    client = raw(tarry, heartbeat=1).open_channel()
    frames = publish_frames(1, "", "q", bytes(25), HELD, piece=1)
    # One message that takes five seconds to send: the broker sees none of it, and the client sends no heartbeat.
    for piece in frames:
        client.write(piece)
        time.sleep(0.2)
    assert client.read(heartbeats=True).kind == HEARTBEAT
    client.sync()
    tarry.wait_metric("accepted_total", 1)


def test_a_silent_client_is_dropped(tarry, raw):
    started = time.monotonic()
    raw(tarry, heartbeat=1).read_to_end()
    assert 2 <= time.monotonic() - started < 15


def test_a_silent_broker_is_noticed_and_the_client_is_told(relayed, relay, raw):
    client = raw(relayed, heartbeat=1)
    relay.stall()
    deadline = time.monotonic() + 15
    while (received := client.read(heartbeats=True)).kind == HEARTBEAT:
        assert time.monotonic() < deadline
        client.write(BEAT)
    assert received.method.reply_code == 320


def test_a_client_that_does_not_read_slows_the_broker_and_is_not_timed_out(relayed, relay, direct, raw):
    declare_queue(direct)
    for _ in range(64):
        publish(direct, "", "q", MEGABYTE)
    client = raw(relayed, heartbeat=1).open_channel()
    client.consume()
    for _ in range(16):
        client.write(BEAT)
        time.sleep(0.25)
    assert relay.bytes_moved < 48 << 20
    for _ in range(64):
        assert client.read_delivery()[1] == MEGABYTE
        client.write(BEAT)


def test_a_broker_that_does_not_read_slows_the_client(relayed, relay, raw):
    client = raw(relayed).open_channel()
    relay.stall()
    client.socket.settimeout(2)
    with pytest.raises(TimeoutError):
        for _ in range(64):
            client.publish(1, "", "nowhere", MEGABYTE, piece=100_000)
    relay.refuse()


def test_an_alarm_blocks_the_client_without_timing_it_out(start_broker, start_tarry, open_channel, raw):
    broker = start_broker()
    tarry = start_tarry(upstream=broker)
    consumer = open_channel(broker)
    declare_queue(consumer)
    broker.memory_alarm(True)
    client = raw(tarry, heartbeat=2).open_channel(confirm=True)
    client.publish(1, "", "q", b"held", delay_field(1))
    assert "memory" in client.expect(spec.Connection.Blocked).reason
    blocked = time.monotonic()
    wait_until(lambda: client.write(BEAT) or time.monotonic() > blocked + 7)

    with ThreadPoolExecutor() as pool:
        lifting = pool.submit(broker.memory_alarm, False)
        wait_until(lambda: client.write(BEAT) or lifting.done())
    assert {client.read().method.NAME for _ in range(2)} == {"Connection.Unblocked", "Basic.Ack"}
    assert receive_one(consumer).body == b"held"
