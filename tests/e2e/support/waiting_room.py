"""Messages that wait in tables shaped as the delayed-message plugin's, on a stock broker."""

import json
import shlex
from pathlib import Path

from . import amqp


class WaitingRoom:
    """Its messages are for the exchange `later`. `rabbitmqctl` is a shell command."""

    def __init__(self, broker):
        self.broker = broker
        source = Path(__file__).with_suffix(".erl")
        broker.ctl("eval", f'{{ok, M, Code}} = compile:file("{source}", [binary]), code:load_binary(M, "", Code), '
                           'M:open().')
        server, script = broker.server, broker.directory / "rabbitmqctl"
        words = ["env", *(f"{name}={value}" for name, value in server.env.items()), server._programs / "rabbitmqctl"]
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
        script.chmod(0o755)
        self.rabbitmqctl = str(script)

    def call(self, call):
        return self.broker.ctl("eval", f"waiting_room:{call}.")

    def sizes(self):
        """How many messages wait, and how many keys the index has."""
        return json.loads(self.broker.ctl("eval", 'io:format("~w", [waiting_room:sizes()]).').removesuffix("ok\n"))


def entrance(channel, delay):
    """The exchange that keeps messages for that long."""
    channel.exchange_declare(str(delay), "x-waiting-room")
    return str(delay)


def keep(channel, body, delay=amqp.HOUR_MS, headers=None, **properties):
    return amqp.publish(channel, entrance(channel, delay), "q", body, delay, headers, **properties)
