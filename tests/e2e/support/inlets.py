"""A delayed exchange `retry` with an inlet."""

from . import wait_until
from .amqp import declare_queue

INLET = "retry.tarry"


def with_inlet(vhost, *earlier_routes, **options):
    """The plugin's rule, and an inlet whose route has these options."""
    inlet = {"match": {"vhost": vhost, "exchange": "retry"}, "inlet": True, **options}
    return {"routes": [*earlier_routes, inlet, {"hold": False}]}


def declare_retry(channel):
    """As an ordinary exchange, with all that it routes going to the queue `q`."""
    channel.exchange_declare("retry", "fanout", durable=True)
    declare_queue(channel, "q", "retry")


def wait_inlet(tarry):
    wait_until(lambda: tarry.metric("inlet_down") == 0, what="the inlet")
    return tarry
