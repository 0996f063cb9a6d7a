"""Shorthands for pika's blocking channels."""

import contextlib
import time
from dataclasses import dataclass

import pika
import pytest

from .broker import GUEST

HOUR_MS = 3_600_000


def url(target, user=GUEST):
    """The address of a broker, a tarry or a relay, with no vhost."""
    return f"amqp://{user.name}:{user.password}@127.0.0.1:{target.port}"


def open_connection(target, vhost, user=GUEST, **parameters):
    return pika.BlockingConnection(pika.ConnectionParameters(**{
        "host": "127.0.0.1", "port": target.port, "virtual_host": vhost, "stack_timeout": 60,
        "credentials": pika.PlainCredentials(user.name, user.password), **parameters}))


def declare_queue(channel, queue="q", exchange=None, key=None, arguments=None):
    """Declares a durable queue and, given an exchange, binds it by `key` or else by its name."""
    channel.queue_declare(queue, durable=True, arguments=arguments)
    if exchange:
        channel.queue_bind(queue, exchange, queue if key is None else key)
    return queue


def declare_delayed(channel, exchange="delayed", kind="direct", arguments=None, **options):
    channel.exchange_declare(exchange, "x-delayed-message", durable=True,
                             arguments={"x-delayed-type": kind, **(arguments or {})}, **options)
    return exchange


def publish(channel, exchange, key, body=b"", delay=None, headers=None, mandatory=False, **properties):
    """`delay` becomes x-delay. Returns the time just before it was sent."""
    if delay is not None:
        headers = {"x-delay": delay, **(headers or {})}
    sent = time.time()
    channel.basic_publish(exchange, key, body, pika.BasicProperties(headers=headers, **properties), mandatory)
    return sent


@dataclass
class Delivery:
    method: pika.spec.Basic.Deliver
    properties: pika.BasicProperties
    body: bytes
    at: float  # by time.time()

    @property
    def headers(self):
        return self.properties.headers or {}


def collect(channel, queue, seconds, count=None):
    """Consumes and acks for `seconds`, or until `count` messages have come."""
    deliveries = []

    def take(_, method, properties, body):
        if len(deliveries) == count:
            surplus.append(method.delivery_tag)
            return
        deliveries.append(Delivery(method, properties, body, time.time()))
        channel.basic_ack(method.delivery_tag)

    surplus = []
    consumer = channel.basic_consume(queue, take)
    deadline = time.monotonic() + seconds
    while len(deliveries) != count and (left := deadline - time.monotonic()) > 0:
        channel.connection.process_data_events(left)
    channel.basic_cancel(consumer)
    for tag in surplus:
        channel.basic_reject(tag)
    return deliveries


def receive(channel, queue="q", count=1, timeout=30):
    """The next `count` messages."""
    deliveries = collect(channel, queue, timeout, count)
    assert len(deliveries) == count, f"{len(deliveries)} of {count} messages came to {queue} in {timeout} s"
    return deliveries


def receive_one(channel, queue="q", timeout=30):
    return receive(channel, queue, 1, timeout)[0]


def assert_held(delivery, sent, delay_ms):
    """It went through the store, and came no sooner than asked."""
    assert delivery.headers["x-delay-id"]
    assert delivery.at >= sent + delay_ms / 1000


def assert_round_trip(publisher, consumer, exchange="", key="q", queue="q", **properties):
    """One held message gets from the first channel to the second. Returns it."""
    sent = publish(publisher, exchange, key, b"round trip", 200, **properties)
    delivery = receive_one(consumer, queue)
    assert delivery.body == b"round trip"
    assert_held(delivery, sent, 200)
    return delivery


def bodies(deliveries):
    return [delivery.body for delivery in deliveries]


def depth(channel, queue="q"):
    return channel.queue_declare(queue, passive=True).method.message_count


@contextlib.contextmanager
def refused(code, *words):
    """The block must end with the channel closed by this reply code, and a text that has these words."""
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as caught:
        yield caught
    assert caught.value.reply_code == code, caught.value
    for word in words:
        assert word in caught.value.reply_text
