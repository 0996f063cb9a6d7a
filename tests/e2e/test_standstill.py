"""While exchanges and queues are replaced, tarry's clients wait and notice nothing else."""

import time
from urllib.parse import urlencode

import pytest
from pika import spec

from support.amqp import HOUR_MS, bodies, declare_queue, depth, publish, receive
from support.raw import delay_field, method_frame


@pytest.fixture
def stand_still(tarry, vhost):
    def call(length="30s", **parameters):
        return tarry.api("standstill?" + urlencode({"vhost": vhost, "for": length, **parameters}), "POST").json()
    return call


def consumers(channel, queue="q"):
    return channel.queue_declare(queue, passive=True).method.consumer_count


def test_publishes_and_release_wait_while_an_exchange_is_replaced(tarry, direct, raw, stand_still):
    direct.exchange_declare("x")
    declare_queue(direct, "q", "x")
    client = raw(tarry).open_channel()
    client.publish(1, "x", "q", b"due meanwhile", delay_field(HOUR_MS))
    tarry.wait_metric("pending_messages", 1)
    for _ in range(2000):
        client.publish(1, "x", "q", b"before")
    assert stand_still()["still"]
    direct.exchange_delete("x")
    client.publish(1, "x", "q", b"passing")
    client.publish(1, "x", "q", b"held", delay_field(1))
    tarry.cli("release", "--all")
    time.sleep(0.5)
    direct.exchange_declare("x")
    direct.queue_bind("q", "x", "q")
    stand_still("0s")
    assert sorted(bodies(receive(direct, count=2003)))[-4:] == [b"before", b"due meanwhile", b"held", b"passing"]
    assert tarry.metric("release_failures_total") == 0
    client.sync()


def test_a_standstill_ends_by_itself_and_spares_other_vhosts(tarry, channel, open_channel, make_vhost, stand_still):
    other = open_channel(tarry, vhost=make_vhost())
    assert stand_still()["still"]
    declare_queue(other)
    started = time.time()
    stand_still("1s")
    declare_queue(channel)
    assert 0.7 <= time.time() - started < 20


def test_a_consumer_outlasts_its_queue_with_its_prefetch(tarry, direct, raw, stand_still):
    declare_queue(direct)
    declare_queue(direct, "other")
    client = raw(tarry).open_channel()
    client.call(1, spec.Basic.Qos(prefetch_count=1), spec.Basic.QosOk)
    client.consume(no_ack=False)
    client.call(1, spec.Basic.Qos(prefetch_count=50), spec.Basic.QosOk)
    client.call(1, spec.Basic.Consume(queue="q", consumer_tag="leaves"), spec.Basic.ConsumeOk)
    client.consume("other")
    assert stand_still(queue="q", only_consumers="true")["still"]
    assert (consumers(direct), consumers(direct, "other")) == (0, 1)
    client.call(1, spec.Basic.Cancel(consumer_tag="leaves"), spec.Basic.CancelOk)
    direct.queue_delete("q")
    declare_queue(direct, arguments={"x-max-length": 10})
    for _ in range(3):
        publish(direct, "", "q", b"m")
    stand_still("0s")
    client.expect(spec.Basic.Deliver)
    client.read_content()
    client.sync()
    assert (consumers(direct), depth(direct)) == (1, 2)


def test_a_new_consumer_of_a_named_queue_waits(tarry, direct, raw, stand_still):
    declare_queue(direct)
    client = raw(tarry).open_channel()
    stand_still(queue="q", only_consumers="true")
    client.write(method_frame(1, spec.Basic.Consume(queue="q")))
    time.sleep(0.3)
    assert consumers(direct) == 0
    stand_still("0s")
    client.expect(spec.Basic.ConsumeOk)


def test_an_open_transaction_finishes_first(tarry, connect, direct, stand_still):
    declare_queue(direct)
    channel = connect(tarry).channel()
    channel.tx_select()
    publish(channel, "", "q", b"first")
    depth(channel)
    assert "transaction" in stand_still()["waiting_for"]
    publish(channel, "", "q", b"second")
    channel.tx_commit()
    assert stand_still()["still"] and depth(direct) == 2


def test_an_exchange_that_a_migration_has_recorded_holds_and_can_be_declared_as_the_plugins(start_tarry, open_channel,
                                                                                            direct, vhost):
    tarry = start_tarry({"rewrite_declares": False, "routes": [{"hold": False}]})
    direct.exchange_declare("x", durable=True)
    assert tarry.api(f"exchanges/remember?vhost={vhost}&exchange=x&type=direct", "POST").status == 200
    tarry.kill()
    channel = open_channel(tarry.start())
    publish(channel, "x", "k", delay=HOUR_MS)
    channel.exchange_declare("x", "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"})
    tarry.wait_metric("pending_messages", 1)
    assert tarry.api("exchanges").json() == {
        "rewrite_declares": False, "peers": False, "inlets": [],
        "delayed": [{"vhost": vhost, "exchange": "x", "type": "direct"}]}


@pytest.mark.parametrize("query", ["for=1s", "vhost=v", "vhost=v&for=61s", "vhost=v&for=soon", "vhost=v&for=1s&q=q"])
def test_a_bad_call_is_refused(tarry, query):
    assert tarry.api("standstill?" + query, "POST").status == 400
