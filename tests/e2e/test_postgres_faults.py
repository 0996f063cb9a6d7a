"""PostgreSQL goes away, freezes, or fails over."""

import contextlib
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
from support import wait_until
from support.amqp import declare_queue, open_connection, publish, receive_one, url
from support.broker import PrivateBroker
from support.postgres import Postgres
from support.traffic import Traffic


@pytest.fixture
def make_postgres():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(contextlib.closing(Postgres(*arguments, **options)))


def declare(channel, exchanges=("delayed",), arguments=None):
    for exchange in exchanges:
        channel.exchange_declare(exchange, durable=True)
        declare_queue(channel, "q", exchange, arguments=arguments)


@pytest.mark.parametrize("fault", ["crashed", "frozen"])
def test_nothing_is_confirmed_while_the_server_is_away_and_other_traffic_flows(
        fault, make_postgres, start_tarry, open_channel, direct, broker, vhost, cleanup):
    # Left to these defaults, a crash would lose the last ten seconds of commits.
    server = make_postgres({"synchronous_commit": "off", "wal_writer_delay": "10s"}).start()
    sidecar = start_tarry({"store": server.store_url()})
    declare(direct)
    traffic = Traffic([sidecar], [broker], vhost)
    cleanup.callback(traffic.close)
    traffic.wait_confirmed(100)

    if fault == "crashed":
        server.crash()
    else:
        cleanup.callback(server.signal_all, signal.SIGCONT)
        server.signal_all(signal.SIGSTOP)
    first_sent_since = max(traffic.due) + 1
    wait_until(lambda: not sidecar.ready())
    publish(open_channel(sidecar), "", declare_queue(direct, "undelayed"), "flows")
    assert receive_one(direct, "undelayed").body == b"flows"
    time.sleep(1)
    assert max(traffic.confirmed) < first_sent_since

    server.start() if fault == "crashed" else server.signal_all(signal.SIGCONT)
    traffic.wait_confirmed(50)
    traffic.finish(sidecar)
    assert server.password not in sidecar.log


def test_a_commit_that_gave_up_on_its_standby_is_not_confirmed(make_postgres, start_tarry, vhost, direct, cleanup):
    server = make_postgres().start()
    channel = open_connection(start_tarry({"store": server.store_url()}), vhost).channel()
    channel.confirm_delivery()
    declare(direct)
    server.sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    server.sql("SELECT pg_reload_conf()")

    def publish_until_refused():
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker) as caught:
            while True:
                publish(channel, "delayed", "q", delay=3_600_000)
        return caught.value
    publisher = cleanup.enter_context(ThreadPoolExecutor(1)).submit(publish_until_refused)
    wait_until(lambda: server.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
    # Had that one been confirmed, the next would wait for five seconds.
    assert "could not store" in publisher.result(timeout=4).reply_text


def test_it_starts_before_the_server_does(make_postgres, start_tarry, open_channel, direct):
    server = make_postgres()
    sidecar = start_tarry({"store": server.store_url()}, ready=False)
    sidecar.wait_log("PostgreSQL: .*refused")
    assert not sidecar.ready()
    server.start()
    wait_until(sidecar.ready)
    sent = publish(open_channel(sidecar), "", declare_queue(direct), delay=500)
    assert receive_one(direct).at >= sent + 0.5


def test_a_fail_over_to_a_synchronous_standby_loses_nothing(make_postgres, start_relay, start_tarry, direct, broker,
                                                            vhost, cleanup):
    primary = make_postgres({"synchronous_commit": "local"}).start()
    link = start_relay(primary)
    standby = make_postgres(primary=primary).start()
    standby.sql(f"ALTER SYSTEM SET primary_conninfo = '{primary.store_url(via=[link])}'")
    standby.sql("SELECT pg_reload_conf()")
    primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
    primary.sql("SELECT pg_reload_conf()")
    wait_until(lambda: link.connections and primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync")

    sidecars = [start_tarry({"store": primary.store_url(via=hosts)})
                for hosts in ([primary, standby], [standby, primary])]
    declare(direct)
    traffic = Traffic(sidecars * 2, [broker], vhost, delays_ms=(0, 3000))
    cleanup.callback(traffic.close)
    traffic.wait_confirmed(400)
    # Whatever was confirmed in this second without the standby would be lost.
    link.stall()
    time.sleep(1)
    primary.crash()
    link.refuse()
    standby.sql("SELECT pg_promote()")
    wait_until(lambda: all(sidecar.ready() for sidecar in sidecars))
    traffic.wait_confirmed(200)
    traffic.finish(sidecars[0])


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_cluster_loses_a_sidecar_and_a_broker_node(make_postgres, start_broker, start_tarry, open_channel, vhost,
                                                     cleanup):
    first = start_broker()
    nodes = [first]
    for number in 1, 2:
        node = PrivateBroker(first.directory.with_name(f"node{number}"), {
            "cluster_formation.peer_discovery_backend": "classic_config",
            "cluster_formation.classic_config.nodes.1": first.server.node,
        }, epmd_port=first.server.epmd_port)
        cleanup.callback(node.server.close)
        shutil.copy(first.directory / ".erlang.cookie", node.directory)
        nodes.append(node.start())
    exchanges = [f"delayed{number}" for number in range(6)]
    declare(open_channel(first), exchanges, {"x-queue-type": "quorum"})
    wait_until(lambda: len(first.api("GET", "queues", vhost, "q").get("members", [])) == 3, what="three replicas")

    store = make_postgres().start().store_url()
    sidecars = [start_tarry({"store": store, "upstream": [url(node) for node in nodes[n:] + nodes[:n]]})
                for n in range(3)]
    traffic = Traffic(sidecars * 3, nodes, vhost, exchanges, delays_ms=(0, 5000))
    cleanup.callback(traffic.close)
    traffic.wait_confirmed(5000)
    max(sidecars[1:], key=lambda sidecar: sidecar.metric("released_total")).kill()
    traffic.wait_confirmed(1000)
    first.kill()  # the queue's leader, and the node of a sidecar that lives
    traffic.wait_confirmed(5000, timeout=120)
    traffic.finish(sidecars[0], timeout=120)
    assert traffic.worst_lateness < 15
    print(f"{len(traffic.confirmed)} confirmed, 0 lost, 0 early, {traffic.duplicates} duplicates, "
          f"at worst {traffic.worst_lateness:.1f} s late")
