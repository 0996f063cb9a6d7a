"""A pika program written for the delayed-message plugin. Usage: example.py amqp://guest:guest@127.0.0.1:5673"""

import itertools
import sys
import time

import pika


def show_delays(url: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.exchange_declare("tarry.example", "x-delayed-message", auto_delete=True,
                                 arguments={"x-delayed-type": "direct"})
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, "tarry.example", queue)

        sent = {}
        for body, delay_ms in (b"first", 3000), (b"second", 1000):
            sent[body] = time.time()
            channel.basic_publish("tarry.example", queue, body, pika.BasicProperties(headers={"x-delay": delay_ms}))
            print(f"  published {body.decode():6} with x-delay {delay_ms}", flush=True)

        for _, _, body in itertools.islice(channel.consume(queue, auto_ack=True, inactivity_timeout=30), len(sent)):
            if body is None:
                raise TimeoutError("a message did not arrive")
            print(f"  received  {body.decode():6} after {time.time() - sent[body]:.3f} s", flush=True)


if __name__ == "__main__":
    show_delays(sys.argv[1])
