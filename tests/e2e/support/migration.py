"""An application that was written for the plugin, and traffic that accounts for every message."""

import collections
import contextlib
import re
import threading
import time
from pathlib import Path

import pika

from . import amqp, wait_until
from .broker import GUEST, User

APPLICATION = User("application", "secret-of-the-application")
TARRY = User("tarry", "secret-of-tarry")
INLETS = r"\.tarry(\.expired)?$"
WORK_QUEUES = {"work": {"x-max-priority": 5}, "safe work": {"x-queue-type": "quorum"}}


def add_delayed_type(broker):
    source = Path(__file__).with_name("delayed_type.erl")
    broker.ctl("eval", f'{{ok, M, Code}} = compile:file("{source}", [binary]), code:load_binary(M, "", Code), '
                       'rabbit_registry:register(exchange, <<"x-delayed-message">>, M).')


def management_url(broker, user=GUEST):
    return f"http://{user.name}:{user.password}@127.0.0.1:{broker.management_port}"


def add_narrow_users(broker, vhost):
    own = r"^(orders|retry|events|front|work|safe work|audit|amq\.gen.*|amq\.default)$"
    broker.add_user(APPLICATION)
    broker.permit(APPLICATION, vhost, own, own, own)
    broker.add_user(TARRY)
    broker.permit(TARRY, vhost, INLETS, f"^(orders|retry)$|{INLETS}", INLETS)


def configuration(vhost):
    return {"rewrite_declares": False,
            "routes": [{"match": {"vhost": vhost, "exchange": "retry"}, "inlet": True}, {"hold": False}]}


def declare_application(channel):
    """What the application declares at every start. Rejected work comes back through `retry`."""
    amqp.declare_delayed(channel, "orders")
    amqp.declare_delayed(channel, "retry")
    channel.exchange_declare("events", "topic", durable=True)
    channel.exchange_declare("front", "direct", durable=True, arguments={"alternate-exchange": "retry"})
    channel.exchange_bind("retry", "events", "audit")
    amqp.declare_queue(channel, "orders", "orders")
    amqp.declare_queue(channel, "audit", "retry")
    for queue, arguments in WORK_QUEUES.items():
        amqp.declare_queue(channel, queue, "retry", arguments={"x-dead-letter-exchange": "retry", **arguments})
        channel.queue_bind(queue, "front", queue)


def topology(broker, vhost):
    """The exchanges, queues, bindings and policies in a form that can be compared, less the inlets' own."""
    def listed(kind, *keys):
        return [tuple(thing.get(key) for key in keys) for thing in broker.api("GET", kind, vhost)
                if not re.search(INLETS, thing.get("name", thing.get("source"))) and thing.get("source") != ""]
    queues = {name: {key: value for key, value in arguments.items() if value != "classic"}
              for name, arguments in listed("queues", "name", "arguments")}
    return {"exchanges": {name: rest for name, *rest in listed("exchanges", "name", "type", "durable", "arguments")},
            "queues": queues, "policies": dict(listed("policies", "name", "definition")),
            "bindings": sorted(listed("bindings", "source", "destination", "routing_key", "arguments"), key=str)}


class Traffic:
    """Publishers and consumers on threads. Each body names its stream, and says when it may come at the earliest."""

    def __init__(self, vhost, user=APPLICATION):
        self.vhost, self.user = vhost, user
        self.confirmed, self.received = set(), collections.Counter()
        self.early, self.errors, self.refused, self.longest_wait = [], [], 0, 0
        self._rejected_at, self._publishers, self._consumers = {}, [], []
        self._stop_publishing, self._stop_consuming = threading.Event(), threading.Event()

    def _start(self, threads, work):
        def guarded():
            try:
                work()
            except Exception as error:
                self.errors.append(repr(error))
        threads.append(threading.Thread(target=guarded, daemon=True))
        threads[-1].start()

    def publish(self, stream, target, exchange, key, delay=0, retry_delay=0, pause=0.01, may_be_refused=False):
        """With `retry_delay`, the consumer rejects each message once, and it must stay away for that long."""
        def work():
            with amqp.open_connection(target, self.vhost, self.user) as connection:
                channel = None
                while not self._stop_publishing.wait(pause):
                    if not channel:
                        channel = connection.channel()
                        channel.confirm_delivery()
                    start = time.time()
                    name = f"{stream} {start}"
                    try:
                        amqp.publish(channel, exchange, key, f"{name},{start + delay / 1000},{retry_delay}",
                                     delay or retry_delay or None, delivery_mode=2)
                        self.confirmed.add(name)
                    except (pika.exceptions.ChannelClosedByBroker, pika.exceptions.NackError):
                        if not may_be_refused:
                            raise
                        self.refused, channel = self.refused + 1, None
                    self.longest_wait = max(self.longest_wait, time.time() - start)
        self._start(self._publishers, work)

    def _take(self, channel, method, properties, body):
        name, due, retry_delay = body.decode().split(",")
        if int(retry_delay) and "x-death" not in properties.headers:
            self._rejected_at.setdefault(name, time.time())
            return channel.basic_reject(method.delivery_tag, requeue=False)
        if time.time() < max(float(due), self._rejected_at.get(name, 0) + int(retry_delay) / 1000) - 0.001:
            self.early.append(name)
        self.received[name] += 1
        channel.basic_ack(method.delivery_tag)

    def consume(self, target, *queues):
        def work():
            with amqp.open_connection(target, self.vhost, self.user) as connection:
                channel = connection.channel()
                channel.basic_qos(prefetch_count=100)
                channel.add_on_cancel_callback(lambda _: self.errors.append("a consumer was cancelled"))
                for queue in queues:
                    channel.basic_consume(queue, self._take)
                while not self._stop_consuming.is_set():
                    connection.process_data_events(0.1)
        self._start(self._consumers, work)

    def wait_flowing(self, streams, timeout=60):
        """Until something that is published from now on has come, in this many streams."""
        before = set(self.confirmed)
        wait_until(lambda: self.errors or streams == len({name.split()[0] for name in set(self.received) - before}),
                   timeout, "every stream to flow")
        assert not self.errors

    def finish(self, timeout=60):
        """Fails unless all that was confirmed comes, and none of it early. Returns what came more than once."""
        self._stop_publishing.set()
        for thread in self._publishers:
            thread.join(timeout)
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: self.errors or self.confirmed <= set(self.received), timeout)
        self._stop_consuming.set()
        for thread in self._consumers:
            thread.join(timeout)
        assert not self.errors
        assert not self.confirmed - set(self.received)
        assert not self.early
        return {name for name, count in self.received.items() if count > 1}
