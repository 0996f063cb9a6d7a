"""Traffic that keeps many publishes in flight, and cancels, replaces and keeps some of them by key."""

import random
import time
from collections import deque

import pika

from . import amqp, held, wait_until
from .traffic import Traffic

BURST = 10


class Load(Traffic):
    def __init__(self, *arguments, **options):
        self.forbidden = set()  # cancelled, replaced or kept out, and confirmed so before they were due
        self._excused_by = {}  # by number: what may have taken its place, or None if a cancel may have removed it
        self._keyed = deque()  # confirmed, and not yet followed up; so a follow-up may come after a fault
        super().__init__(*arguments, **options)

    def _publish(self, channel):
        waiting = {}  # by tag: what to do at its ack

        def on_confirm(frame):
            confirm = frame.method
            for tag in [tag for tag in waiting if tag <= confirm.delivery_tag] if confirm.multiple \
                    else [confirm.delivery_tag]:
                acked = waiting.pop(tag)
                if isinstance(confirm, pika.spec.Basic.Ack):
                    acked()

        # The blocking channel would wait for each confirm.
        channel._impl.confirm_delivery(on_confirm, lambda _: None)
        tag = 0
        while self._publishing or waiting:
            for _ in range(BURST if self._publishing and len(waiting) < 10 * BURST else 0):
                tag += 1
                body, headers, waiting[tag] = self._next()
                amqp.publish(channel._impl, self._exchanges[0], "q", body, headers=headers, delivery_mode=2)
            channel.connection.sleep(self._pause)

    def _next(self):
        """A body, its headers, and what its ack proves."""
        number = next(self._numbers)
        choice = random.Random(number)
        kind = choice.choice(["plain"] * 4 + ["keyed"] * 3 + ["cancel", "replace", "keep"])
        first = None
        if kind in ("cancel", "replace", "keep"):
            try:
                first = self._keyed.pop()
            except IndexError:
                kind = "plain"

        def acked():
            if kind != "cancel":
                self.confirmed[number] = time.time()
            if kind == "keyed":
                self._keyed.append(number)
            if first is not None and time.time() < self.due[first]:
                self.forbidden.add(number if kind == "keep" else first)

        if kind == "cancel":
            self._excused_by[first] = None
            return "a cancel", {"x-delay-cancel": first}, acked
        delay = choice.randint(*self._delays_ms) + 1
        headers = {"x-delay": delay}
        if kind == "keyed":
            headers["x-delay-key"] = number
        elif first is not None:
            headers |= {"x-delay-key": first, "x-delay-mode": kind}
            self._excused_by |= {number: first} if kind == "keep" else {first: number}
        self.due[number] = time.time() + delay / 1000
        return str(number), headers, acked

    def lost(self):
        def excused(number):
            return number in self._excused_by and (self._excused_by[number] is None
                                                   or self._excused_by[number] in self.arrivals)
        return {number for number in super().lost() if not excused(number)}

    def finish(self, sidecar, timeout=60):
        """Also checks that nothing came that should not have, and returns the counts."""
        self._publishing = False
        wait_until(lambda: not any(thread.is_alive() for thread in self._publishers), timeout, "the last confirms")
        held.wait_empty(sidecar)
        emptied = time.time()
        wait_until(lambda: self._idle_at > emptied + 0.3, timeout, "the queue to be drained")
        super().finish(sidecar, timeout)
        assert self.forbidden, "no cancel, replace or keep was confirmed in time, so none was tested"
        assert not self.forbidden & set(self.arrivals)
        return (f"{len(self.confirmed)} confirmed, {len(self.arrivals)} delivered, {len(self.forbidden)} withdrawn in "
                f"time, {self.duplicates} duplicates; 0 lost, early or unexpected")
