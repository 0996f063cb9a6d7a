"""`tarry migrate --rabbitmqctl` moves the plugin's waiting messages."""

import contextlib
import json
import random
import time
from datetime import datetime
from pathlib import Path

import paho.mqtt.publish
import proton
import proton.utils
import pytest

from support import amqp, free_port, wait_until
from support.broker import PrivateBroker
from support.migration import management_url
from support.waiting_room import WaitingRoom, entrance, keep

MQTT_PORT = free_port()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """In place of the shared one."""
    private = PrivateBroker(tmp_path_factory.mktemp("rabbitmq"), {"mqtt.listeners.tcp.1": f"127.0.0.1:{MQTT_PORT}"},
                            ["rabbitmq_mqtt"])
    with contextlib.closing(private.server):
        yield private.start()


@pytest.fixture(scope="module")
def room(broker):
    return WaitingRoom(broker)


@pytest.fixture
def later(room, direct):
    """A channel straight to the broker, with `later` and its queues declared, and nothing waiting."""
    room.call("clear()")
    direct.exchange_declare("later", "direct", durable=True)
    for queue in "q", "copy", "blind copy":
        amqp.declare_queue(direct, queue, "later")
    return direct


def move(tarry, room, script='"$ctl" "$@"', **options):
    """`script` is what stands between tarry and rabbitmqctl."""
    wrapper = tarry.directory / "wrapper"
    wrapper.write_text(f"ctl={room.rabbitmqctl}\n{script}\n")
    return tarry.cli("migrate", "--management", management_url(room.broker), "--apply", "--rabbitmqctl",
                     f"exec sh {wrapper}", timeout=300, **options)


def exported(tarry):
    return [json.loads(line) for line in tarry.cli("export").stdout.splitlines()]


def seconds(time_text):
    return datetime.fromisoformat(time_text).timestamp()


def test_a_message_comes_as_it_would_have_and_a_forward_of_it_passes(room, later, start_tarry, open_channel, vhost):
    tarry = start_tarry({"routes": [{"name": "mine", "match": {"exchange": "later"}, "unroutable": "drop"}]})
    headers = {"CC": ["copy"], "BCC": ["blind copy"], "raw": b"\xff", "x-delay-key": "k", "in": {"a": [1 << 40, None]}}
    properties = dict(content_type="a/b", content_encoding="c", delivery_mode=2, priority=3, correlation_id="é",
                      reply_to="r", expiration="600000", message_id="m", timestamp=1234, type="t", user_id="guest",
                      app_id="a")
    body = random.Random(1).randbytes(3 << 20)
    amqp.publish(later, "later", "q", body, -amqp.HOUR_MS, headers, **properties)
    expected = {queue: amqp.receive_one(later, queue) for queue in ("q", "copy", "blind copy")}
    sent = keep(later, body, amqp.HOUR_MS, headers, **properties)
    confirmed = time.time()

    # As over ssh with a terminal: a banner, a second shell, and carriage returns.
    output = move(tarry, room, r'''echo Welcome; sh -c "$ctl $*" | sed 's/$/\r/' ''').stdout
    assert "impersonator" in output and room.sizes() == [0, 0]
    [stored] = exported(tarry)
    assert sent + 3600 - 0.001 <= seconds(stored["due"]) <= confirmed + 3601
    assert (stored["vhost"], stored["route"], stored["policy"]["unroutable"]) == (vhost, "mine", "drop")

    tarry.cli("release", "--state", "pending")
    for queue, model in expected.items():
        delivery = amqp.receive_one(later, queue)
        assert delivery.headers.pop("x-delay-id") == stored["id"]
        assert (delivery.body, vars(delivery.properties)) == (body, vars(model.properties))
        assert (delivery.method.exchange, delivery.method.routing_key) == ("later", "q")
    amqp.publish(open_channel(tarry), "", "q", b"forward", amqp.HOUR_MS, {"x-delay-id": stored["id"]})
    assert amqp.receive_one(later).body == b"forward"


def test_a_move_that_breaks_off_loses_and_doubles_nothing(room, later, tarry):
    keep(later, b"many")
    room.call("multiply(26000)")
    result = move(tarry, room, '''case "$2" in *'{offer'*) "$ctl" "$@" | sed 20d;; *) "$ctl" "$@";; esac''',
                  check=False)
    assert result.returncode == 1 and "garbled" in result.stderr
    first = len(exported(tarry))
    assert 0 < first < 25_000 and room.sizes()[0] == 26_001 - first

    result = move(tarry, room, '''case "$2" in *'{forget'*) kill -9 $PPID;; *) "$ctl" "$@";; esac''', check=False)
    assert result.returncode == -9 and len(exported(tarry)) > first
    keep(later, b"falls due while the plugin is held", 1)
    assert room.sizes()[0] == 26_002 - first

    move(tarry, room)
    assert amqp.receive_one(later).headers["x-delay"] == -1
    tarry.wait_metric("pending_messages", 26_001)
    keep(later, b"is the plugin's to deliver again", 1)
    wait_until(lambda: room.sizes() == [0, 0])
    assert amqp.depth(later) == 0


def test_what_tarry_refuses_stays_and_ties_keep_their_order(room, later, start_tarry):
    bodies = [str(n).ljust(2000 if n % 2 else 1) for n in range(250)] + ["x" * 500_000]
    for body in bodies:
        keep(later, body)
    room.call("gather()")
    tarry = start_tarry({"max_message_size": "1KiB"})
    result = move(tarry, room, check=False)
    assert result.returncode == 1 and "exchange later" in result.stderr and "max_message_size" in result.stderr
    assert [each["body"] for each in exported(tarry)] == bodies[:250:2] and room.sizes() == [126, 1]

    tarry.configure({})
    move(tarry.restart(), room)
    assert sorted(each["body"] for each in exported(tarry)) == sorted(bodies) and room.sizes() == [0, 0]


def test_a_command_that_reaches_another_broker_moves_nothing(room, later, tarry, start_broker):
    keep(later, b"the other broker's")
    other = start_broker()
    result = tarry.cli("migrate", "--management", management_url(other), "--apply", "--rabbitmqctl", room.rabbitmqctl,
                       check=False)
    assert result.returncode == 1 and "not a node of the broker at --management" in result.stderr
    assert exported(tarry) == [] and room.sizes() == [1, 1]
    assert "tarry_migrate" not in str(other.api("GET", "global-parameters"))


def test_a_command_that_fails_is_quoted_but_for_its_arguments(room, tarry):
    result = move(tarry, room, '"$ctl" --erlang-cookie hush --wrong-flag "$@"', check=False)
    assert result.returncode == 1 and "--wrong-flag" in result.stderr and "hush" not in result.stderr + result.stdout


@pytest.mark.sqlite
def test_a_broker_whose_clock_is_behind_makes_nothing_early(room, later, start_tarry):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    tarry = start_tarry(env={"LD_PRELOAD": str(library), "FAKETIME": "+2h", "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                             "ASAN_OPTIONS": "verify_asan_link_order=0"})
    sent = keep(later, b"")
    move(tarry, room)
    assert sent - 0.001 <= seconds(exported(tarry)[0]["due"]) - 3 * 3600 <= time.time()


@pytest.mark.skipif("not os.environ.get('TARRY_TEST_RABBITMQ')", reason="it needs RabbitMQ 4")
def test_messages_of_amqp_1_0_and_mqtt(room, later, broker, tarry, vhost):
    def publish_both(exchange):
        connection = proton.utils.BlockingConnection(f"amqp://guest:guest@127.0.0.1:{broker.port}", timeout=30,
                                                     virtual_host=f"vhost:{vhost}", allowed_mechs="PLAIN")
        with contextlib.suppress(proton.utils.SendException):  # what is kept counts as unroutable
            connection.create_sender(f"/exchanges/{exchange}/q").send(proton.Message(
                {"a": "map"}, id="m", durable=True, properties={"p": 1}, annotations={proton.symbol("x-delay"): -1}))
        connection.close()
        later.exchange_bind(exchange, "amq.topic", "q")
        paho.mqtt.publish.single("q", b"mqtt", qos=1, hostname="127.0.0.1", port=MQTT_PORT,
                                 auth={"username": f"{vhost}:guest", "password": "guest"})
        later.exchange_unbind(exchange, "amq.topic", "q")

    def received():
        deliveries = amqp.receive(later, count=2)
        for each in deliveries:
            each.headers.pop("x-delay-id", None)
        return {each.body: {**vars(each.properties), "headers": each.headers} for each in deliveries}

    publish_both("later")
    expected = received()
    publish_both(entrance(later, amqp.HOUR_MS))
    move(tarry, room)
    tarry.cli("release", "--state", "pending")
    assert received() == expected


def test_every_node_is_read_and_one_that_is_down_stops_the_move(start_broker, start_tarry, open_channel):
    options = {"epmd_port": free_port(), "erl_args": "-setcookie two-nodes +sbwt none +sbwtdcpu none +sbwtdio none"}
    first, second = start_broker(**options), start_broker(**options)
    for command in ["stop_app"], ["join_cluster", first.server.node], ["start_app"]:
        second.ctl(*command)
    rooms = [WaitingRoom(node) for node in (first, second)]
    for node in first, second:
        keep(open_channel(node), node.server.node)
    tarry = start_tarry(upstream=first)
    move(tarry, rooms[0])
    assert [each["body"] for each in exported(tarry)] == [first.server.node, second.server.node]
    assert rooms[1].sizes() == [0, 0]

    second.kill()
    result = move(tarry, rooms[0], check=False)
    assert result.returncode == 1 and f"node {second.server.node} is down" in result.stderr
