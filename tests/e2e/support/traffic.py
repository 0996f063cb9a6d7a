"""Steady delayed publishes that go on through faults, and an account of every one."""

import contextlib
import itertools
import random
import threading
import time
from collections import defaultdict

import pika

from . import amqp, wait_until


class Traffic:
    """Publishes through each of `sidecars` to the bound queues of `exchanges`, and consumes `q` from `brokers`."""

    def __init__(self, sidecars, brokers, vhost, exchanges=("delayed",), delays_ms=(0, 1500), pause=0.01,
                 **parameters):
        self.due = {}  # by number, for all that were sent: the earliest that each may come
        self.confirmed = {}  # by number: when
        self.arrivals = defaultdict(list)  # by number: (time, x-delay-id)
        self._vhost, self._exchanges, self._delays_ms, self._pause = vhost, exchanges, delays_ms, pause
        self._parameters = parameters  # pika's
        self._idle_at = 0  # when the consumer last found the queue empty
        self._numbers = itertools.count()
        self._publishing = self._consuming = True
        self._start(self._consume, brokers)
        self._publishers = [self._start(self._publish, [sidecar]) for sidecar in sidecars]

    def _start(self, work, targets):
        def run():
            for target in itertools.cycle(targets):
                with contextlib.suppress(pika.exceptions.AMQPError, OSError):
                    with amqp.open_connection(target, self._vhost, **self._parameters) as connection:
                        work(connection.channel())
                if not (self._consuming if work == self._consume else self._publishing):
                    return
                time.sleep(0.2)
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _publish(self, channel):
        channel.confirm_delivery()
        while self._publishing:
            number = next(self._numbers)
            choice = random.Random(number)
            delay = choice.randint(*self._delays_ms) + 1
            self.due[number] = time.time() + delay / 1000
            with contextlib.suppress(pika.exceptions.NackError):
                amqp.publish(channel, choice.choice(self._exchanges), "q", str(number), delay, delivery_mode=2)
                self.confirmed[number] = time.time()
            time.sleep(self._pause)

    def _consume(self, channel):
        for method, properties, body in channel.consume("q", inactivity_timeout=0.2):
            if method:
                self.arrivals[int(body)].append((time.time(), properties.headers["x-delay-id"]))
                channel.basic_ack(method.delivery_tag)
            else:
                self._idle_at = time.time()
            if not self._consuming:
                return

    def wait_confirmed(self, more, timeout=60):
        goal = len(self.confirmed) + more
        wait_until(lambda: len(self.confirmed) >= goal, timeout, f"{more} more confirms")

    def close(self):
        self._publishing = self._consuming = False

    def lost(self):
        return set(self.confirmed) - set(self.arrivals)

    def finish(self, sidecar, timeout=60):
        """Stops, and checks that nothing confirmed is lost, nothing is early, and duplicates share their id."""
        self._publishing = False
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not self.lost() and not sidecar.messages() and not self.lost(), timeout)
        assert not self.lost()
        assert not sidecar.messages()
        self.close()
        for number, arrivals in list(self.arrivals.items()):
            assert arrivals[0][0] >= self.due[number], f"{number} came early"
            assert len({delay_id for _, delay_id in arrivals}) == 1, f"{number} was stored twice"

    @property
    def duplicates(self):
        return sum(len(arrivals) - 1 for arrivals in self.arrivals.values())

    @property
    def worst_lateness(self):
        """In seconds, counted from the confirm where that came after the due time."""
        return max(arrivals[0][0] - max(self.due[number], self.confirmed[number])
                   for number, arrivals in self.arrivals.items() if number in self.confirmed)
