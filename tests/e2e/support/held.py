"""Shorthands for keyed publishes, and for what a tarry holds."""

from datetime import datetime

from . import amqp, wait_until


def put(channel, key, body, delay=amqp.HOUR_MS, mode=None, exchange="", routing_key="q"):
    headers = {"x-delay-key": key, **({"x-delay-mode": mode} if mode else {})}
    return amqp.publish(channel, exchange, routing_key, body, delay, headers)


def cancel(channel, key, exchange="", routing_key="q"):
    amqp.publish(channel, exchange, routing_key, b"a cancel", headers={"x-delay-cancel": key})


def due(message):
    """Of a listed message, as time.time() counts."""
    return datetime.fromisoformat(message["due"]).timestamp()


def wait_parked(tarry, count=1):
    tarry.wait_metric("parked_messages", count)
    return tarry.messages("--state", "parked")


def wait_failures(tarry, count=1, **labels):
    wait_until(lambda: tarry.metric("release_failures_total", **labels) >= count, what=f"{count} failed releases")


def wait_empty(tarry):
    wait_until(lambda: not tarry.messages(), what="the store to be empty")


def drain(tarry, channel, queue="q"):
    """Waits until nothing is held, and takes all that the queue has then."""
    wait_empty(tarry)
    count = amqp.depth(channel, queue)
    return amqp.receive(channel, queue, count) if count else []


def release_all(tarry, channel, queue="q"):
    """The bodies of all that is held or in the queue, sorted."""
    tarry.cli("release", "--all")
    return sorted(amqp.bodies(drain(tarry, channel, queue)))


def reload(tarry, config=None):
    """Sends SIGHUP, and returns the line that the log answers with."""
    def answers():
        return [line for line in tarry.log.splitlines() if "reloaded the" in line or "reload refused" in line]
    before = len(answers())
    tarry.reload(config)
    return wait_until(lambda: answers()[before:], what="the reload")[0]
