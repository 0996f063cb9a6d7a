"""One message's, queue's or consumer's trouble stays its own."""

import contextlib
import time
from decimal import Decimal

import amqp as py_amqp
from pika import spec

from support import held, wait_until
from support.amqp import HOUR_MS, bodies, declare_queue, depth, publish, receive, receive_one
from support.raw import delay_field, method_frame, publish_frames


@contextlib.contextmanager
def stuck(broker, vhost, queue):
    """The queue takes messages and confirms none, as one without a quorum does."""
    def tell(what):
        name = f'rabbit_misc:r(<<"{vhost}">>, queue, <<"{queue}">>)'
        broker.server.ctl("eval", f"{{ok, Q}} = rabbit_amqqueue:lookup({name}), sys:{what}(amqqueue:get_pid(Q)).")
    tell("suspend")
    try:
        yield
    finally:
        tell("resume")


def flood(client, exchange, key, count):
    client.write(*publish_frames(1, exchange, key, b"x", delay_field(1)) * count)


def test_a_stuck_queue_holds_up_no_other_and_no_publisher(start_broker, start_tarry, vhost, raw, open_channel):
    broker = start_broker()
    tarry, direct = start_tarry(upstream=broker), open_channel(broker)
    declare_queue(direct, "stuck", "amq.fanout")
    declare_queue(direct)
    client = raw(tarry).open_channel(1)
    # The second time it flows first, so that the backlog is on a connection of its own when the queue sticks.
    for already in 0, 3000:
        flood(client, "amq.fanout", "", already)
        tarry.wait_metric("released_total", already and already + 2000, exchange="amq.fanout")
        with stuck(broker, vhost, "stuck"):
            flood(client, "amq.fanout", "", 2000)
            tarry.wait_metric("pending_messages", 2000)
            publish(open_channel(tarry), "", "q", b"bystander", 500)
            assert receive_one(direct, timeout=10).body == b"bystander"
        held.wait_empty(tarry)
    assert depth(direct, "stuck") == 7000

    # Nor does one confirm that never comes stop its own exchange.
    with stuck(broker, vhost, "stuck"):
        flood(client, "", "stuck", 1)
        flood(client, "", "q", 5000)
        wait_until(lambda: depth(direct) == 5000, what="the others")


def test_a_backlog_keeps_its_order_when_it_changes_connection(tarry, direct, raw):
    declare_queue(direct)
    tarry.cli("pause")
    numbers = [b"%d" % number for number in range(5000)]
    frames = (frame for body in numbers for frame in publish_frames(1, "", "q", body, delay_field(1)))
    raw(tarry).open_channel(1).write(*frames)
    tarry.wait_metric("pending_messages", len(numbers))
    tarry.cli("resume")
    assert bodies(receive(direct, count=len(numbers))) == numbers


def test_a_message_that_breaks_the_connection_is_parked_alone(start_tarry, open_channel, direct):
    tarry = start_tarry({"retry_for": "3s"})
    channel = open_channel(tarry)
    declare_queue(direct, "q", "amq.fanout")
    declare_queue(direct, "stream", arguments={"x-queue-type": "stream"})
    # A stream cannot store a decimal, and the broker closes the whole connection.
    publish(channel, "", "stream", b"poison", HOUR_MS, {"price": Decimal("1.5")})
    for number in range(50):
        publish(channel, "amq.fanout", "", str(number), HOUR_MS, delivery_mode=2)
    tarry.cli("release", "--all")
    tarry.wait_metric("pending_messages", 0)
    assert [message["routing_key"] for message in tarry.messages()] == ["stream"]
    assert 50 <= depth(direct) <= 100


def test_stale_messages_do_not_use_up_their_routes_rate(start_tarry, open_channel, direct):
    tarry = start_tarry({"routes": [{"release_rate": "10/s", "max_lateness": "3s"}]})
    channel = open_channel(tarry)
    declare_queue(direct)
    tarry.cli("pause")
    for _ in range(200):
        publish(channel, "", "q", b"stale", 1)
    time.sleep(3.1)
    tarry.cli("resume")
    publish(channel, "", "q", b"fresh", 1)
    assert receive_one(direct, timeout=10).body == b"fresh"
    held.wait_parked(tarry, 200)


def test_a_blocking_consumer_can_retry_large_messages(tarry, direct, vhost):
    declare_queue(direct)
    for _ in range(6):
        publish(direct, "", "q", b"x" * (12 << 20))
    with py_amqp.Connection(f"127.0.0.1:{tarry.port}", virtual_host=vhost, write_timeout=30) as connection:
        channel, retried = connection.channel(), []

        def retry(message):
            channel.basic_publish(py_amqp.Message(message.body, application_headers={"x-delay": HOUR_MS}), "", "q")
            retried.append(channel.basic_ack(message.delivery_tag))
        channel.basic_consume("q", callback=retry)
        while len(retried) < 6:
            connection.drain_events(30)
    tarry.wait_metric("pending_messages", 6)


def test_a_consumer_that_is_busy_and_not_reading_can_still_publish(tarry, direct, raw):
    declare_queue(direct)
    declare_queue(direct, "out")
    for _ in range(300):
        publish(direct, "", "q", b"x" * 50_000)
    client = raw(tarry).open_channel(1)
    client.consume(no_ack=False)
    time.sleep(1)
    client.publish(1, "", "out", b"on time", delay_field(1))
    assert receive_one(direct, "out", timeout=10).body == b"on time"


def test_tarrys_own_refusal_of_a_retry_stops_an_ack_on_another_channel(start_tarry, direct, raw):
    tarry = start_tarry({"max_parked": 1, "routes": [{"unroutable": "park"}]})
    declare_queue(direct)
    publish(direct, "", "q", b"job")
    client = raw(tarry).open_channel(1).open_channel(2)
    client.publish(2, "", "nowhere", b"parked", delay_field(1))
    held.wait_parked(tarry)
    time.sleep(1.5)  # until the limit is seen
    client.consume(no_ack=False)
    client.read_delivery()
    client.write(*publish_frames(2, "", "q", b"job", delay_field(1)), method_frame(1, spec.Basic.Ack(1)))
    client.expect_close(406, channel=0)
    assert receive_one(direct).body == b"job"
