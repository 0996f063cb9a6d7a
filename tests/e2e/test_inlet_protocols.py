"""What reaches an inlet by other ways than AMQP 0-9-1, and the broker's stamps. Each test needs a broker of its own."""

import os
import time
from datetime import datetime

import paho.mqtt.publish
import proton
import proton.utils
import pytest
import stomp

from support import free_port, listening, wait_until
from support.amqp import assert_held, declare_queue, publish, receive, receive_one
from support.inlets import INLET, declare_retry, wait_inlet, with_inlet

needs_rabbitmq_4 = pytest.mark.skipif("not os.environ.get('TARRY_TEST_RABBITMQ')", reason="it needs RabbitMQ 4")


def test_a_shovel_mqtt_stomp_and_amqp_1_0(start_broker, start_tarry, open_channel, vhost):
    mqtt_port, stomp_port = free_port(), free_port()
    broker = start_broker({"mqtt.listeners.tcp.1": f"127.0.0.1:{mqtt_port}",
                           "stomp.listeners.tcp.1": f"127.0.0.1:{stomp_port}"},
                          ["rabbitmq_mqtt", "rabbitmq_stomp", "rabbitmq_shovel", "rabbitmq_amqp1_0"])
    wait_until(lambda: listening(mqtt_port) and listening(stomp_port))
    version_4 = bool(os.environ.get("TARRY_TEST_RABBITMQ"))
    direct = open_channel(broker)
    declare_retry(direct)
    channel = open_channel(wait_inlet(start_tarry(with_inlet(vhost, delay="400ms"), upstream=broker)))

    def by_shovel():
        uri = f"amqp:///{vhost}"
        broker.api("PUT", "parameters", "shovel", vhost, "s", value={
            "src-uri": uri, "src-queue": declare_queue(direct, "far"), "dest-uri": uri, "dest-exchange": INLET,
            "dest-exchange-key": "a.b"})
        publish(direct, "", "far", b"hello", 700)

    def by_mqtt():
        """Version 3 has no headers, so the route gives the delay."""
        channel.exchange_bind("retry", "amq.topic", "a.#")
        paho.mqtt.publish.single("a/b", b"hello", qos=1, hostname="127.0.0.1", port=mqtt_port,
                                 auth={"username": f"{vhost}:guest", "password": "guest"})

    def by_stomp():
        connection = stomp.Connection([("127.0.0.1", stomp_port)], vhost=vhost)
        connection.connect("guest", "guest", wait=True)
        connection.send(f"/exchange/{INLET}/a.b", "hello", headers={"x-delay": "700"})
        connection.disconnect(receipt="gone")

    def by_amqp_1_0():
        """RabbitMQ 3 makes no header of an application property, so there the route gives the delay."""
        connection = proton.utils.BlockingConnection(f"amqp://guest:guest@127.0.0.1:{broker.port}", timeout=30,
                                                     virtual_host=f"vhost:{vhost}", allowed_mechs="PLAIN")
        sender = connection.create_sender(f"/exchange{'s' if version_4 else ''}/{INLET}/a.b")
        sender.send(proton.Message(b"hello", inferred=True, properties={"x-delay": 700}))
        connection.close()

    for send, delay in (by_shovel, 700), (by_mqtt, 400), (by_stomp, 700), (by_amqp_1_0, 700 if version_4 else 400):
        sent = time.time()
        send()
        delivery = receive_one(direct)
        assert (delivery.body, delivery.method.exchange, delivery.method.routing_key) == (b"hello", "retry", "a.b")
        assert_held(delivery, sent, delay)


@needs_rabbitmq_4
@pytest.mark.parametrize("overwrite", ["true", "false"])
def test_a_delay_counts_from_the_brokers_stamp_if_no_publisher_can_bring_its_own(start_broker, start_tarry,
                                                                                 open_channel, vhost, overwrite):
    broker = start_broker({"message_interceptors.incoming.set_header_timestamp.overwrite": overwrite})
    direct = open_channel(broker)
    declare_retry(direct)
    declare_queue(direct, "work", arguments={"x-dead-letter-exchange": INLET, "x-message-ttl": 2000})
    tarry = wait_inlet(start_tarry(with_inlet(vhost), upstream=broker))
    tarry.stop()
    sent = publish(direct, INLET, "k", b"direct", 60_000, {"timestamp_in_ms": 1})
    publish(direct, "", "work", b"dead", 60_000)
    confirmed = time.time()
    time.sleep(5)
    started = time.time()
    tarry.start().wait_metric("pending_messages", 2)
    due = [datetime.fromisoformat(message["due"]).timestamp() - 60 for message in tarry.messages()]
    if overwrite == "true":
        assert sent <= due[0] < confirmed + 1 and sent + 2 <= due[1] < started
    else:
        assert min(due) >= started


def test_an_inlet_is_read_while_an_alarm_blocks_publishers(start_broker, start_tarry, open_channel, vhost):
    """The messages that wait there may be the alarm's cause."""
    broker = start_broker()
    direct = open_channel(broker)
    declare_retry(direct)
    tarry = wait_inlet(start_tarry(with_inlet(vhost), upstream=broker))
    tarry.stop()
    for _ in range(300):
        publish(direct, INLET, "k", b"m", 1)
    broker.memory_alarm(True)
    tarry.start().wait_metric("accepted_total", 300)
    broker.memory_alarm(False)
    receive(direct, count=300)
