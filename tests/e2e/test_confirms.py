"""Publisher confirms and transactions when held and undelayed publishes share a channel."""

import random

import pytest
from pika import spec

from support.amqp import HOUR_MS, assert_held, bodies, declare_queue, depth, publish, receive, receive_one, refused
from support.raw import delay_field, method_frame, publish_frames

HELD = delay_field(HOUR_MS)


@pytest.fixture
def client(tarry, direct, raw):
    declare_queue(direct)
    return raw(tarry).open_channel()


def read_confirms(client, tags):
    """What became of each tag. As strict as the strictest clients: a confirm's own tag must be outstanding."""
    outstanding, outcomes, returned = set(tags), {}, set()
    while outstanding:
        method = client.read().method
        if isinstance(method, spec.Basic.Return):
            returned.add(tag := int(client.read_content()[1]))
            assert tag in outstanding, "a return came after its ack"
            continue
        assert method.delivery_tag in outstanding, method
        settled = {tag for tag in outstanding if tag <= method.delivery_tag} if method.multiple \
            else {method.delivery_tag}
        outstanding -= settled
        outcomes |= {tag: "returned" if tag in returned else method.NAME for tag in settled}
    return outcomes


def test_each_publish_of_a_mixed_stream_gets_its_own_outcome(tarry, client, direct):
    declare_queue(direct, "full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    declare_queue(direct, "slow", arguments={"x-queue-type": "quorum"})
    kinds = [("q", HELD, "Basic.Ack"), ("full", HELD, "Basic.Ack"), ("q", None, "Basic.Ack"),
             ("slow", None, "Basic.Ack"), ("full", None, "Basic.Nack"), ("nowhere", None, "returned")]
    stream = dict(enumerate(random.Random(2).choices(kinds, k=2000), 1))
    client.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
    client.write(*(piece for tag, (key, fields, _) in stream.items()
                   for piece in publish_frames(1, "", key, b"%d" % tag, fields, mandatory=True)))
    assert read_confirms(client, stream) == {tag: outcome for tag, (_, _, outcome) in stream.items()}
    client.sync()
    assert tarry.metric("pending_messages") == sum(fields == HELD for _, fields, _ in stream.values())


def publish_both_kinds(client, tags):
    client.publish(1, "", "q", b"held", HELD)
    client.publish(1, "", "q", b"undelayed")
    assert set(read_confirms(client, tags).values()) == {"Basic.Ack"}


def test_numbering_starts_at_select_survives_a_second_one_and_restarts_with_the_channel(client):
    client.publish(1, "", "q", b"unnumbered", HELD)
    client.publish(1, "", "q", b"unnumbered")
    client.send(1, spec.Confirm.Select(nowait=True))
    publish_both_kinds(client, [1, 2])
    client.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
    publish_both_kinds(client, [3, 4])
    client.call(1, spec.Channel.Close(200, "", 0, 0), spec.Channel.CloseOk)
    client.open_channel(confirm=True)
    publish_both_kinds(client, [1, 2])
    client.sync()


def test_a_reopened_channel_gets_no_confirm_from_its_earlier_life(tarry, client):
    for _ in range(50):
        client.write(method_frame(1, spec.Confirm.Select(nowait=True)), *publish_frames(1, "", "q", b"m", HELD),
                     method_frame(1, spec.Channel.Close(200, "", 0, 0)))
        while isinstance(answer := client.read().method, spec.Basic.Ack):
            assert answer.delivery_tag == 1
        assert isinstance(answer, spec.Channel.CloseOk)
        client.open_channel().sync()
    assert tarry.metric("pending_messages") == 50


def test_frames_of_different_channels_may_interleave(client, direct):
    client.open_channel(2).open_channel(3)
    messages = {1: (b"a" * 9000, delay_field(1)), 2: (b"b" * 9000, None), 3: (b"c" * 9000, delay_field(1))}
    for frames in zip(*(publish_frames(number, "", "q", *message) for number, message in messages.items())):
        client.write(*frames)
    assert sorted(bodies(receive(direct, count=3))) == [body for body, _ in messages.values()]


def test_publishes_may_arrive_a_byte_at_a_time(client, direct):
    frames = publish_frames(1, "", "q", b"undelayed") + publish_frames(1, "", "q", b"held", delay_field(1))
    for byte in b"".join(frames):
        client.write(bytes([byte]))
    assert bodies(receive(direct, count=2)) == [b"undelayed", b"held"]


@pytest.fixture
def transaction(tarry, connect, direct):
    declare_queue(direct)
    channel = connect(tarry).channel()
    channel.tx_select()
    return channel


def test_a_transaction_is_stored_by_its_commit_and_not_before(tarry, transaction, direct):
    publish(transaction, "", "q", b"undelayed")
    sent = publish(transaction, "", "q", b"held", 300)
    assert depth(transaction) == tarry.metric("accepted_total") == 0
    transaction.tx_commit()
    assert tarry.metric("accepted_total") == 1
    undelayed, held = receive(direct, count=2)
    assert bodies([undelayed, held]) == [b"undelayed", b"held"]
    assert_held(held, sent, 300)


def test_a_transaction_that_is_rolled_back_or_abandoned_is_not_stored(tarry, transaction, direct):
    """The plugin delivers it."""
    publish(transaction, "", "q", b"rolled back", 1)
    transaction.tx_rollback()
    publish(transaction, "", "q", b"committed", 100)
    transaction.tx_commit()
    publish(transaction, "", "q", b"abandoned", 1)
    transaction.connection.close()
    assert receive_one(direct).body == b"committed"
    assert tarry.metric("accepted_total") == 1


@pytest.mark.parametrize("delay", [1, None])
def test_a_refused_publish_takes_its_whole_transaction_with_it(tarry, transaction, direct, delay):
    with refused(404):
        publish(transaction, "", "q", b"held", 1)
        publish(transaction, "", "q", b"undelayed")
        publish(transaction, "missing", "q", b"refused", delay)
        transaction.tx_commit()
    assert depth(direct) == tarry.metric("accepted_total") == 0


def test_a_commit_of_only_held_publishes_still_commits_the_acks(transaction, direct):
    publish(direct, "", "q", b"original")
    transaction.basic_ack(transaction.basic_get("q")[0].delivery_tag)
    publish(transaction, "", "q", b"retry", 200)
    transaction.tx_commit()
    transaction.connection.close()
    assert receive_one(direct).body == b"retry"
