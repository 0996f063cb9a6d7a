"""Real clients in six languages. Where docs/clients.md has an example, that is the program that runs."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time

import aio_pika
import kombu
import pytest

from support import ROOT
from support.amqp import declare_delayed, declare_queue, publish, receive_one, url

GO = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "GOFLAGS": "", "CGO_ENABLED": "0"}
GO_SUITE = "/usr/share/gocode/src/github.com/rabbitmq/amqp091-go"
JARS = ":".join(f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-nop"))

# By heading: the file, its command, and the ways to write 1500 that give different field types.
EXAMPLES = {
    "Java": ("Example.java", ["java", "-XX:TieredStopAtLevel=1", "-cp", JARS], ["1500", "1500L"]),
    "Python": ("example.py", [sys.executable], ["1500", "'1500'"]),
    "Node": ("example.mjs", ["node"], ["1500", "1499.5", "'1500'"]),
    "Go": ("example.go", ["go", "run"], ["1500", "int64(1500)"]),
    "PHP": ("example.php", ["php"], ["1500", "'1500'"]),
    "Ruby": ("example.rb", ["ruby"], ["1500"]),
}


@pytest.mark.parametrize("language", EXAMPLES)
def test_the_documented_example(tarry, vhost, tmp_path, language):
    name, command, spellings = EXAMPLES[language]
    source = re.search(rf"^## {language}\n\n```\w+\n(.*?)^```", (ROOT / "docs/clients.md").read_text(), re.M | re.S)[1]
    (tmp_path / "node_modules").symlink_to(ROOT / "tests/e2e/clients/node_modules")
    for spelling in spellings:
        (tmp_path / name).write_text(source.replace("1500", spelling))
        started = time.time()
        output = subprocess.check_output([*command, name], cwd=tmp_path, text=True,
                                         env=os.environ | GO | {"AMQP_URL": f"{url(tarry)}/{vhost}"})
        assert output == "hello -1500\n", spelling
        assert time.time() >= started + 1.5
    tarry.wait_metric("released_total", len(spellings))


def test_aio_pika(tarry, vhost):
    """It sends an integer in its narrowest field and a float as bytes, and is strict about confirms."""
    negated = {None: None, 100: -100, 200: -200, 300.5: b"-301", "400": "-400"}
    delays = list(negated) * 20

    async def exchange_messages():
        async with await aio_pika.connect(f"{url(tarry)}/{vhost}") as connection:
            channel = await connection.channel(publisher_confirms=True)
            exchange = await channel.declare_exchange("delayed", "x-delayed-message", durable=True,
                                                      arguments={"x-delayed-type": "direct"})
            queue = await channel.declare_queue("q", durable=True)
            await queue.bind(exchange, "q")
            arrivals = asyncio.Queue()
            await queue.consume(lambda message: arrivals.put_nowait((message, time.time())), no_ack=True)
            messages = [aio_pika.Message(json.dumps(delay).encode(), headers=delay and {"x-delay": delay})
                        for delay in delays]
            confirms = await asyncio.gather(*(exchange.publish(message, "q") for message in messages))
            assert {confirm.name for confirm in confirms} == {"Basic.Ack"}
            return [await asyncio.wait_for(arrivals.get(), 30) for _ in delays]

    started = time.time()
    for message, arrived in asyncio.run(exchange_messages()):
        delay = json.loads(message.body)
        assert message.headers.get("x-delay") == negated[delay]
        assert arrived >= started + float(delay or 0) / 1000


def test_kombu(tarry, vhost):
    exchange = kombu.Exchange("delayed", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    queue = kombu.Queue("q", exchange, "q")
    with kombu.Connection(f"{url(tarry)}/{vhost}", transport_options={"confirm_publish": True}) as connection:
        with connection.SimpleQueue(queue, no_ack=True) as messages:
            for delay, negated in (300, -300), (300.0, -300), ("300", "-300"):
                sent = time.time()
                messages.put("hello", headers={"x-delay": delay})
                message = messages.get(timeout=30)
                assert (message.payload, message.headers["x-delay"]) == ("hello", negated)
                assert time.time() >= sent + 0.3


BUNNY_FORWARDS = """
require "bunny"
channel = Bunny.new(ENV["AMQP_URL"]).start.create_channel
channel.confirm_select
inbox = Queue.new
channel.queue("q", passive: true).subscribe { |_, properties, body| inbox << [properties.headers, body] }
headers, body = inbox.pop
channel.basic_publish(body, "", "errors", headers: headers)
channel.wait_for_confirms or abort "not confirmed"
"""


def test_a_message_that_bunny_forwards_is_not_held_again(tarry, channel, vhost):
    """pika writes a 32-bit field, which Bunny reads as unsigned."""
    declare_queue(channel, "q", declare_delayed(channel))
    declare_queue(channel, "errors")
    publish(channel, "delayed", "q", b"failed", 100)
    subprocess.run(["ruby", "-e", BUNNY_FORWARDS], env=os.environ | {"AMQP_URL": f"{url(tarry)}/{vhost}"}, check=True)
    assert tarry.metric("accepted_total") == 1
    forward = receive_one(channel, "errors")
    assert (forward.body, forward.headers["x-delay"]) == (b"failed", 2**32 - 100)


NEST_REQUESTS = """
require("reflect-metadata");
const { ClientRMQ, RmqRecordBuilder, ServerRMQ } = require("@nestjs/microservices");
const { firstValueFrom } = require("rxjs");
const options = { urls: [process.env.AMQP_URL], queue: "rpc", queueOptions: { durable: true } };
const server = new ServerRMQ(options), client = new ClientRMQ(options);
server.addHandler("echo", async (data) => data);
server.listen(async () => {
  const ask = (text, headers) =>
    firstValueFrom(client.send("echo", new RmqRecordBuilder(text).setOptions({ headers }).build()));
  await client.connect();
  const started = Date.now();
  const late = ask("late", { "x-delay": 700 });
  console.log(await ask("at once", {}), await late, Date.now() - started >= 700);
  process.exit();
});
"""


def test_nestjs_gets_the_answer_to_a_delayed_request_on_its_shared_channel(tarry, vhost):
    output = subprocess.check_output(["node", "-e", NEST_REQUESTS], cwd=ROOT / "tests/e2e/clients", text=True,
                                     env=os.environ | {"AMQP_URL": f"{url(tarry)}/{vhost}"}, timeout=60)
    assert output.endswith("at once late true\n")
    assert tarry.metric("accepted_total") == 1


def go_suite_results(target, vhost):
    run = subprocess.run(["go", "test", "-json", "-vet=off", "-count=1", "-timeout=400s",
                          "-tags", "integration", "-run", "^Test"],
                         cwd=GO_SUITE, env=os.environ | GO | {"AMQP_URL": f"{url(target)}/{vhost}"},
                         text=True, stdout=subprocess.PIPE)
    events = [json.loads(line) for line in run.stdout.splitlines()]
    failed = {event.get("Test") for event in events if event["Action"] == "fail"}
    print("".join(event.get("Output", "") for event in events if event.get("Test") in failed)[-5000:])
    return {event["Test"]: event["Action"] for event in events
            if event["Action"] in ("pass", "fail", "skip") and "/" not in event.get("Test", "/")}


@pytest.mark.timeout(480)
def test_the_go_clients_own_suite_passes_unchanged(tarry, vhost):
    results = go_suite_results(tarry, vhost)
    assert {name: result for name, result in results.items() if result != "pass"} == {}
    assert len(results) == 115
