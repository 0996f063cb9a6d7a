"""The main job: a delayed publish goes in, and comes out of the broker on time."""

import random
import re
import signal
import struct
import sys
import time

import pytest
from pika import spec
from throwaway import spawn

from support import ROOT, free_port, listening, wait_until
from support.amqp import (HOUR_MS, assert_held, assert_round_trip, bodies, declare_delayed, declare_queue, depth,
                          publish, receive, receive_one, refused)
from support.raw import HEADER, delay_field, field, frame, long, publish_frames, short
from support.tarry import BINARY, environment


@pytest.mark.parametrize("killed", [False, True])
def test_the_shorter_delay_overtakes(tarry, channel, direct, killed):
    declare_queue(channel, "q", declare_delayed(channel))
    first_sent = publish(channel, "delayed", "q", b"first", 3000)
    second_sent = publish(channel, "delayed", "q", b"second", 1000)
    if killed:
        tarry.kill()
        tarry.start()
    second, first = receive(direct if killed else channel, count=2)
    assert bodies([second, first]) == [b"second", b"first"]
    assert_held(second, second_sent, 1000)
    assert_held(first, first_sent, 3000)
    assert killed or second.at < first_sent + 3
    tarry.wait_metric("pending_messages", 0)


def test_messages_leave_in_due_order_with_ties_in_publish_order(tarry, direct, raw):
    declare_queue(direct)
    delays = random.Random(1).choices([0, 1000, 2000], k=300)
    start = round(time.time() * 1000) + 3000
    raw(tarry).open_channel().write(*(
        piece for number, delay in enumerate(delays) for piece in
        publish_frames(1, "", "q", b"%d" % number, field("x-deliver-at", "l", struct.pack(">q", start + delay)))))
    numbers = [int(body) for body in bodies(receive(direct, count=len(delays)))]
    assert numbers == sorted(range(len(delays)), key=delays.__getitem__)


def test_bodies_from_empty_to_the_limit(channel, direct):
    declare_queue(direct)
    frame_room = 131072 - 8
    for size in 0, 1, frame_room, frame_room + 1, 1_000_000, 16 << 20:
        body = random.Random(size).randbytes(size)
        publish(channel, "", "q", body, 1)
        delivery = receive_one(direct)
        assert "x-delay-id" in delivery.headers
        assert delivery.body == body


def test_the_size_limit_is_for_held_messages_only(start_tarry, open_channel, direct):
    channel = open_channel(start_tarry({"max_message_size": "64KiB"}))
    declare_queue(direct)
    publish(channel, "", "q", bytes(65537))
    assert len(receive_one(direct).body) == 65537
    with refused(406, "max_message_size"):
        publish(channel, "", "q", bytes(65537), 1)


def test_properties_and_other_headers_are_kept_byte_for_byte(start_tarry, make_user, direct, broker, raw):
    declare_queue(direct)
    client = raw(start_tarry(account=make_user(tags="impersonator"))).open_channel()
    others = [field(b"\xff\xfe", "S", long(b"\x80\x00")), field("bytes", "x", long(b"\x00\x01")), field("void", "V"),
              field("decimal", "D", b"\x02\x00\x00\x01\x00"), field("when", "T", struct.pack(">Q", 1_700_000_000)),
              field("nested", "F", long(field("x-delay", "s", b"\x00\x07"))), field("list", "A", long(b"t\x01b\xff")),
              field("single", "f", struct.pack(">f", 0.1)), field("twice", "B", b"\x01"), field("twice", "u", b"\0\2")]
    before = b"\xff\xf8" + short(b"text/plain") + short(b"gzip")
    after = (b"\x01\x07" + short(b"correlation") + short(b"reply") + short(b"60000") + short(b"id")
             + struct.pack(">Q", 1_600_000_000) + short(b"type") + short(b"guest") + short(b"app"))
    table = long(b"".join([*others[:4], delay_field(50), *others[4:]]))
    method, _, body = publish_frames(1, "", "q", b"body")
    frames = method, frame(HEADER, 1, struct.pack(">HHQ", 60, 0, 4) + before + table + after), body

    # RabbitMQ 4 encodes headers anew, so the measure is the same publish made directly.
    consumer = raw(broker).open_channel()
    consumer.consume()
    consumer.write(*frames)
    directly, _ = consumer.read_delivery()
    client.write(*frames)
    released, body = consumer.read_delivery()
    assert body == b"body"
    assert released.startswith(before) and released.endswith(after)
    identifier = re.search(rb"\x0ax-delay-idS\0\0\0(.)(.*)", released, re.S)
    id_field = field("x-delay-id", "S", long(identifier[2][:identifier[1][0]]))
    fields = slice(len(before) + 4, None)
    assert delay_field(-50) in released
    assert released[fields].replace(id_field, b"").replace(delay_field(-50), b"") \
        == directly[fields].replace(delay_field(50), b"")


def test_each_hold_gets_a_new_id_in_place_of_any_other(channel):
    declare_queue(channel)
    first = assert_round_trip(channel, channel).headers["x-delay-id"]
    second = assert_round_trip(channel, channel, headers={"x-delay-id": first}).headers["x-delay-id"]
    assert first != second


def test_expiration_starts_when_due(channel):
    declare_queue(channel)
    publish(channel, "", "q", b"fresh", 1500, expiration="1000")
    assert receive_one(channel).body == b"fresh"


def test_bindings_are_those_that_exist_when_due(channel):
    declare_queue(channel, "old", declare_delayed(channel), "key")
    declare_queue(channel, "new")
    publish(channel, "delayed", "key", b"m", 2000)
    channel.queue_bind("new", "delayed", "key")
    channel.queue_unbind("old", "delayed", "key")
    assert receive_one(channel, "new").body == b"m"
    assert depth(channel, "old") == 0


def test_undelayed_traffic_passes_untouched_and_is_not_stored(tarry, channel):
    declare_queue(channel, "q", declare_delayed(channel))
    publish(channel, "delayed", "q", b"held", HOUR_MS)
    publish(channel, "delayed", "q", b"now", headers={"a": 1})
    delivery = receive_one(channel)
    assert (delivery.body, delivery.headers) == (b"now", {"a": 1})
    assert tarry.metric("accepted_total") == 1


def test_a_large_message_crosses_between_different_frame_sizes(tarry, direct, raw):
    declare_queue(direct)
    body = random.Random(0).randbytes(300_000)
    client = raw(tarry, frame_max=8192).open_channel(confirm=True)
    client.publish(1, "", "q", body, delay_field(1), piece=1000)
    client.expect(spec.Basic.Ack)
    client.consume()
    assert client.read_delivery()[1] == body


def test_scripts_run_shows_the_example_and_cleans_up_after_itself(tmp_path, cleanup):
    port, log = free_port(), tmp_path / "output"
    script = spawn([sys.executable, ROOT / "scripts/lib/serve.py", "--listen", f"127.0.0.1:{port}",
                    "--http", f"127.0.0.1:{free_port()}"], log, environment({"TARRY_BIN": str(BINARY)}))
    cleanup.callback(script.terminate)
    wait_until(lambda: "serving until" in log.read_text() or script.poll() is not None, 180)
    output = log.read_text()
    arrivals = re.findall(r"received +(\w+) +after (\S+) s", output)
    assert [body for body, _ in arrivals] == ["second", "first"], output
    assert 1 <= float(arrivals[0][1]) < 3 <= float(arrivals[1][1])
    assert listening(port)

    script.send_signal(signal.SIGINT)
    assert script.wait(30) == 0
    assert not listening(port)
    assert not listening(int(re.search(r"RabbitMQ on 127.0.0.1:(\d+)", output)[1]))
