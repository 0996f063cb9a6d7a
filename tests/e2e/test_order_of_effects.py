"""What must wait for the disk does. strace makes the daemon's syncs slow, or makes them fail."""

import time
from pathlib import Path

import pytest
from pika import spec
from throwaway import spawn

from support import wait_until
from support.amqp import HOUR_MS, declare_queue, depth, publish, receive
from support.raw import delay_field, method_frame, publish_frames

pytestmark = pytest.mark.sqlite

SYNC_S = 1.5
RETRY = b"".join(publish_frames(1, "", "q", b"retry", delay_field(HOUR_MS)))


@pytest.fixture
def alter_syncs(tarry, tmp_path):
    tracers = []

    def traced():
        threads = Path(f"/proc/{tarry.process.pid}/task").glob("*/status")
        return all("TracerPid:\t0\n" not in status.read_text() for status in threads)

    def alter(how=f"delay_exit={SYNC_S}s"):
        tracers.append(spawn(["strace", "-f", "-p", str(tarry.process.pid), "-e", "trace=fsync,fdatasync",
                              "-e", f"inject=fsync,fdatasync:{how}"], tmp_path / "strace.log"))
        wait_until(traced, what="strace to attach")
    yield alter
    for tracer in tracers:
        tracer.terminate()
        tracer.wait()


@pytest.fixture
def client(tarry, direct, raw):
    declare_queue(direct)
    return raw(tarry).open_channel()


def assert_waits_for_the_disk(client, frames, answer):
    started = time.monotonic()
    client.write(*frames)
    client.expect(answer)
    assert time.monotonic() - started >= SYNC_S


def test_a_held_publish_is_confirmed_after_its_sync_and_a_later_undelayed_one_before(client, alter_syncs):
    client.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
    alter_syncs()
    started = time.monotonic()
    client.write(RETRY, *publish_frames(1, "", "q", b"undelayed"))
    first = client.expect(spec.Basic.Ack)
    assert (first.delivery_tag, first.multiple) == (2, False)
    assert client.expect(spec.Basic.Ack).delivery_tag == 1
    assert time.monotonic() - started >= SYNC_S


def test_publishes_that_come_during_a_sync_share_the_next(tarry, client, alter_syncs):
    commits = tarry.metric("commit_seconds_count")
    alter_syncs("delay_exit=0.5s")
    for _ in range(200):
        client.write(RETRY)
    tarry.wait_metric("accepted_total", 200)
    assert tarry.metric("commit_seconds_count") - commits <= 10


def test_a_consumers_ack_nack_or_reject_waits_for_its_delayed_retry(client, direct, alter_syncs):
    for _ in range(4):
        publish(direct, "", "q", b"original")
    # With a prefetch of one, the next delivery shows when the broker got the answer to the last.
    client.open_channel(2).call(2, spec.Basic.Qos(prefetch_count=1), spec.Basic.QosOk)
    client.consume(channel=2, no_ack=False)
    client.read_delivery()
    alter_syncs()
    for answer in spec.Basic.Ack(1), spec.Basic.Nack(2, requeue=False), spec.Basic.Reject(3, requeue=False):
        assert_waits_for_the_disk(client, [RETRY, method_frame(2, answer)], spec.Basic.Deliver)
        client.read_content()


def test_commit_ok_and_close_ok_wait_for_the_disk(client, alter_syncs):
    alter_syncs()
    assert_waits_for_the_disk(client, [RETRY, method_frame(1, spec.Channel.Close(200, "", 0, 0))], spec.Channel.CloseOk)
    client.open_channel().call(1, spec.Tx.Select(), spec.Tx.SelectOk)
    assert_waits_for_the_disk(client, [RETRY, method_frame(1, spec.Tx.Commit())], spec.Tx.CommitOk)
    client.open_channel(2)
    frames = [*publish_frames(2, "", "q", b"m", delay_field(HOUR_MS)),
              method_frame(0, spec.Connection.Close(200, "", 0, 0))]
    assert_waits_for_the_disk(client, frames, spec.Connection.CloseOk)


def test_when_the_retry_cannot_be_stored_the_original_is_not_acked(client, direct, alter_syncs):
    publish(direct, "", "q", b"original")
    client.consume(no_ack=False)
    client.read_delivery()
    alter_syncs("error=EIO")
    client.write(RETRY, method_frame(1, spec.Basic.Ack(1)))
    client.expect_close(541, channel=0)
    wait_until(lambda: depth(direct) == 1, what="the original to be requeued")


def test_whole_publishes_read_before_the_socket_dropped_are_stored(tarry, client, direct):
    half = publish_frames(1, "", "q", bytes(9000), delay_field(1))[:3]
    client.write(*publish_frames(1, "", "q", b"whole", delay_field(1)) * 100, *half)
    client.close()
    assert {delivery.body for delivery in receive(direct, count=100)} == {b"whole"}
    assert tarry.metric("accepted_total") == 100
