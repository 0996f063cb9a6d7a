"""Several sidecars on one PostgreSQL."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import wait_until
from support.amqp import bodies, collect, declare_delayed, declare_queue, depth, publish, receive, receive_one
from support.inlets import INLET, declare_retry, wait_inlet, with_inlet
from support.lines import fill, line
from support.traffic import Traffic

HOUR = 3_600_000


@pytest.fixture
def schema(postgres):
    return postgres.new_schema()


@pytest.fixture
def new_store(postgres, schema):
    return lambda: {"store": postgres.store_url(schema)}


@pytest.fixture(autouse=True)
def queue(direct):
    direct.exchange_declare("delayed", durable=True)
    declare_queue(direct, "q", "delayed")


def test_sidecars_that_start_at_once_share_one_store(make_tarry, open_channel, cleanup):
    sidecars = [make_tarry() for _ in range(4)]
    list(cleanup.enter_context(ThreadPoolExecutor(4)).map(lambda sidecar: sidecar.start(), sidecars))
    for sidecar in sidecars:
        channel = open_channel(sidecar)
        publish(channel, declare_delayed(channel, "later"), "q", delay=HOUR)
    for sidecar in sidecars:
        assert len(sidecar.messages()) == 4
        sidecar.wait_metric("pending_messages", 4)
        assert "PostgreSQL:" not in sidecar.log


def test_the_api_says_whether_other_sidecars_run(start_tarry, open_channel):
    one = start_tarry()
    declare_delayed(open_channel(one), "later")
    assert not one.api("exchanges").json()["peers"]
    start_tarry()
    wait_until(lambda: one.api("exchanges").json()["peers"])


def test_one_sidecar_at_a_time_reads_an_inlet_and_another_takes_over(start_tarry, direct, vhost):
    declare_retry(direct)
    sidecars = [wait_inlet(start_tarry(with_inlet(vhost))) for _ in range(2)]
    for number in range(100):
        publish(direct, INLET, "k", b"cancelled", HOUR, {"x-delay-key": number})
        publish(direct, INLET, "k", headers={"x-delay-cancel": number})
    wait_until(lambda: sum(sidecar.metric("cancelled_total") for sidecar in sidecars) == 100)
    max(sidecars, key=lambda sidecar: sidecar.metric("cancelled_total")).stop()
    publish(direct, INLET, "k", b"kept", 1)
    assert receive_one(direct).body == b"kept"


def test_keys_and_commands_work_from_any_sidecar(start_tarry, open_channel, direct):
    one, two = start_tarry(), start_tarry()
    first, second = open_channel(one), open_channel(two)
    for key in "paid", "moved", "kept", "dropped":
        publish(first, "delayed", "q", key, HOUR, {"x-delay-key": key})
    publish(second, "delayed", "q", headers={"x-delay-cancel": "paid"})
    publish(second, "delayed", "q", "again", 1, {"x-delay-key": "kept", "x-delay-mode": "keep"})
    publish(second, "delayed", "q", "sooner", 1, {"x-delay-key": "moved"})
    assert receive_one(direct).body == b"sooner"

    two.cli("cancel", "--key", "dropped")
    wait_until(lambda: [message["key"] for message in one.messages()] == ["kept"])
    assert "delayed" in two.cli("status").stdout
    two.cli("release", "--key", "kept")
    assert receive_one(direct).body == b"kept"


def test_a_delayed_exchange_is_known_to_all_once_its_declare_is_answered(start_tarry, open_channel, direct, postgres,
                                                                         schema):
    one, two = (start_tarry({"routes": [{"hold": False}]}) for _ in range(2))
    first, second = open_channel(one), open_channel(two)
    declare_delayed(first)
    publish(second, "delayed", "q", delay=HOUR)
    assert (len(two.messages()), depth(direct)) == (1, 0)

    for channel in first, second:
        declare_delayed(channel)
        declare_delayed(channel, kind="topic")
    assert postgres.sql(f"SELECT version FROM {schema}.tarry_exchange_counter") == 1

    first.exchange_delete("delayed")
    direct.exchange_declare("delayed", durable=True)
    declare_queue(direct, "q", "delayed")
    wait_until(lambda: publish(second, "delayed", "q", delay=HOUR) and depth(direct))


def test_a_pause_through_one_holds_for_all(start_tarry, open_channel, direct):
    one, two = start_tarry(), start_tarry()
    one.cli("pause")
    one.stop()
    publish(open_channel(two), "delayed", "q", "held", 1)
    assert not collect(direct, "q", 1)
    assert "paused" in two.cli("status").stdout.lower()
    one.start().cli("resume")
    assert receive_one(direct).body == b"held"


@pytest.mark.parametrize("edit", [["cancel"], ["reschedule", "--to", "1h"]], ids=lambda edit: edit[0])
def test_a_bulk_edit_through_one_sidecar_wins_over_the_release_of_another(edit, start_tarry, direct, vhost):
    count, sidecars = 60_000, [start_tarry(), start_tarry()]
    declare_queue(direct, "sink", arguments={"x-max-length": 0})
    sidecars[0].cli("pause")
    fill(sidecars[0], (line(vhost, -1, routing_key="sink") for _ in range(count)))
    sidecars[0].cli("resume")
    wait_until(lambda: any(sidecar.metric("released_total") for sidecar in sidecars))
    editing, releasing = sorted(sidecars, key=lambda sidecar: sidecar.metric("released_total"))
    left = count - releasing.metric("released_total")
    editing.cli(*edit, "--all")
    assert count - sum(sidecar.metric("released_total") for sidecar in sidecars) > 0.75 * left


def test_a_sidecar_that_is_refused_a_vhost_leaves_it_to_one_that_is_not(start_tarry, make_user, broker, make_vhost,
                                                                        open_channel):
    vhost = make_vhost()
    refused, healthy = start_tarry({"retry_for": "100ms"}, account=make_user()), start_tarry()
    consumer = open_channel(broker, vhost=vhost)
    declare_queue(consumer)
    fill(refused, [line(vhost, 0.1 * number) for number in range(40)])
    receive(consumer, count=40)
    assert refused.metric("release_failures_total") == 0

    healthy.stop()
    fill(refused, [line(vhost, 0)])
    refused.wait_metric("parked_messages", 1)


def test_healthy_sidecars_deliver_once_and_in_due_order(start_tarry, open_channel, direct):
    sidecars = [start_tarry() for _ in range(3)]
    channels = [open_channel(sidecar) for sidecar in sidecars]
    sidecars[0].cli("pause")  # so that all are stored before any is sent, however slow this machine is
    start = int(time.time() * 1000) + 3000
    offsets = [number * 37 % 20 * 100 for number in range(300)]
    for number, offset in enumerate(offsets):
        publish(channels[number % 3], "delayed", "q", str(number), headers={"x-deliver-at": start + offset})
    due = {message["id"]: message["due"] for message in sidecars[1].messages()}
    sidecars[2].cli("resume")

    deliveries = receive(direct, count=300)
    order = [(due[delivery.headers["x-delay-id"]], int(delivery.body)) for delivery in deliveries]
    assert order == sorted(set(order))
    assert all(delivery.at * 1000 >= start + offsets[int(delivery.body)] for delivery in deliveries)
    assert not collect(direct, "q", 0.5)


def test_healthy_sidecars_make_no_duplicates_under_load_or_on_a_clean_stop(start_tarry, broker, vhost, cleanup):
    sidecars = [start_tarry() for _ in range(3)]
    traffic = Traffic(sidecars, [broker], vhost, delays_ms=(0, 300))
    cleanup.callback(traffic.close)
    traffic.wait_confirmed(400)
    releasing = max(sidecars, key=lambda sidecar: sidecar.metric("released_total"))
    releasing.stop()
    sidecars.remove(releasing)
    traffic.wait_confirmed(200)
    traffic.finish(sidecars[0])
    assert traffic.duplicates == 0


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off from the store", "cut off from the broker"])
def test_the_others_take_over_within_ten_seconds(fault, start_tarry, start_relay, postgres, schema, broker, vhost,
                                                 cleanup):
    to_store, to_broker, survivor_to_broker = start_relay(postgres), start_relay(broker), start_relay(broker)
    victim = start_tarry({"store": postgres.store_url(schema, [to_store])}, upstream=to_broker)
    survivor = start_tarry(upstream=survivor_to_broker)
    # With no broker the survivor can take no lease, so the victim has it.
    survivor_to_broker.refuse()
    traffic = Traffic([victim, survivor], [broker], vhost)
    cleanup.callback(traffic.close)
    wait_until(lambda: victim.metric("released_total") > 20)
    survivor_to_broker.resume()
    wait_until(lambda: survivor.metric("accepted_total") > 20)
    assert survivor.metric("released_total") == 0

    strike, heal = {
        "killed": (victim.kill, victim.start),
        "frozen": (lambda: victim.process.send_signal(signal.SIGSTOP),
                   lambda: victim.process.send_signal(signal.SIGCONT)),
        "cut off from the store": (to_store.stall, to_store.resume),
        "cut off from the broker": (to_broker.stall, to_broker.resume),
    }[fault]
    strike()
    struck = time.monotonic()
    wait_until(lambda: survivor.metric("released_total") > 0)
    assert time.monotonic() - struck < 10

    heal()
    accepted = victim.metric("accepted_total")
    wait_until(lambda: victim.metric("accepted_total") > accepted + 20)
    traffic.finish(victim)


@pytest.mark.parametrize("offset", ["+1h", "-1h"])
def test_a_wrong_clock_makes_nothing_early_or_late(offset, start_tarry, open_channel, direct):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    sidecar = start_tarry(env={"LD_PRELOAD": str(library), "FAKETIME": offset, "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                               "ASAN_OPTIONS": "verify_asan_link_order=0"})
    assert "faketime" in Path(f"/proc/{sidecar.process.pid}/maps").read_text()
    channel = open_channel(sidecar)
    publish(channel, "delayed", "q", "in half an hour", HOUR // 2)
    sent = publish(channel, "delayed", "q", "relative", 1000)
    publish(channel, "delayed", "q", "absolute", headers={"x-deliver-at": int(time.time() * 1000) + 1500})
    deliveries = receive(direct, count=2)
    assert bodies(deliveries) == [b"relative", b"absolute"]
    assert deliveries[0].at >= sent + 1 and deliveries[1].at >= sent + 1.499
    assert depth(direct) == 0


def test_export_and_import_move_a_store_to_postgresql_and_back(start_tarry, open_channel, direct):
    source, middle, target = start_tarry({"store": "sqlite"}), start_tarry(), start_tarry({"store": "sqlite"})
    channel = open_channel(source)
    for number in range(150):
        publish(channel, "delayed", "q", bytes([number]) * number**2, HOUR + number % 7,
                {"x-delay-key": number} if number % 2 else {"note": "é"}, message_id=str(number))
    exported = source.cli("export").stdout
    assert exported.count("\n") == 150

    for _ in range(2):
        middle.cli("import", "-", input=exported)
    assert middle.cli("export").stdout == exported
    target.cli("import", "-", input=middle.cli("export").stdout)
    assert target.cli("export").stdout == exported
    middle.cli("release", "--key", "149")
    assert receive_one(direct).body == bytes([149]) * 149**2
