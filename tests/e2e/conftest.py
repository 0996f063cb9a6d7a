"""Fixtures. The whole run shares one broker, and each test has a vhost and a tarry of its own."""

import contextlib
import itertools
import os
import tempfile
import uuid
from pathlib import Path

import pika
import pytest

pytest.register_assert_rewrite("support")

from support import amqp  # noqa: E402
from support.broker import GUEST, Broker, PrivateBroker, User  # noqa: E402
from support.postgres import Postgres  # noqa: E402
from support.raw import RawClient  # noqa: E402
from support.relay import Relay  # noqa: E402
from support.tarry import Tarry  # noqa: E402

SHARED_BROKER = pytest.StashKey()
DAEMONS = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="give each tarry a PostgreSQL store in place of SQLite")


def pytest_runtest_setup(item):
    if item.config.getoption("postgres") and item.get_closest_marker("sqlite"):
        pytest.skip("it is about SQLite")


def shared_broker(config):
    if SHARED_BROKER not in config.stash:
        directory = tempfile.TemporaryDirectory(prefix="tarry-rabbitmq-")
        config.add_cleanup(directory.cleanup)
        mechanisms = ["PLAIN", "AMQPLAIN", "EXTERNAL", "RABBIT-CR-DEMO"]
        if os.environ.get("TARRY_TEST_RABBITMQ"):
            mechanisms.append("ANONYMOUS")
        settings = {f"auth_mechanisms.{n}": name for n, name in enumerate(mechanisms, 1)}
        broker = PrivateBroker(Path(directory.name), {**settings, "ssl_cert_login_from": "common_name"},
                               ["rabbitmq_auth_mechanism_ssl", "rabbitmq_consistent_hash_exchange",
                                "rabbitmq_recent_history_exchange"])
        config.add_cleanup(broker.server.close)
        config.stash[SHARED_BROKER] = broker.start()
    return config.stash[SHARED_BROKER]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """Under pytest-xdist the controller runs the broker, and tells each worker where it is."""
    node.workerinput["broker"] = shared_broker(node.config).address()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        for daemon in item.stash.get(DAEMONS, []):
            report.sections.append((str(daemon.log_file), daemon.log[-3000:]))


@pytest.fixture(scope="session")
def broker(pytestconfig):
    """The shared broker. Change nothing on it outside your own vhost and users."""
    address = getattr(pytestconfig, "workerinput", {}).get("broker")
    return Broker(*address) if address else shared_broker(pytestconfig)


@pytest.fixture
def cleanup():
    """An ExitStack that unwinds after the test."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def make_vhost(broker):
    names = []

    def make(prefix="v"):
        names.append(f"{prefix}-{uuid.uuid4().hex[:8]}")
        broker.add_vhost(names[-1])
        return names[-1]
    yield make
    for name in names:
        broker.api("DELETE", "vhosts", name)


@pytest.fixture
def vhost(make_vhost):
    return make_vhost()


@pytest.fixture
def make_user(broker, vhost):
    """make_user(tags="impersonator", write="^orders$"): a user of the shared broker, with these rights in `vhost`."""
    def make(prefix="u", tags="", **rights):
        user = User(f"{prefix}-{uuid.uuid4().hex[:8]}", f"secret-{uuid.uuid4().hex[:8]}")
        broker.add_user(user, tags)
        broker.permit(user, vhost, **rights)
        return user
    return make


@pytest.fixture
def start_broker(vhost, tmp_path):
    """Starts a broker for this test alone, with a vhost named as `vhost`. It costs some seconds of CPU."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        def start(settings=None, plugins=(), **options):
            private = PrivateBroker(tmp_path / f"rabbitmq{next(numbers)}", settings, plugins, **options)
            stack.callback(private.server.close)
            private.start().add_vhost(vhost)
            return private
        yield start


@pytest.fixture
def start_relay():
    """start_relay(target): a Relay in front of a broker or a tarry."""
    with contextlib.ExitStack() as stack:
        def start(target, **options):
            relay = Relay(target.port, **options)
            stack.callback(relay.refuse)
            return relay
        yield start


@pytest.fixture(scope="session")
def postgres():
    """A server for this worker's tests to share."""
    with contextlib.closing(Postgres()) as server:
        yield server.start()


@pytest.fixture
def new_store(request):
    """Gives the settings that point a tarry at an empty store. SQLite needs none."""
    if not request.config.getoption("postgres"):
        return dict
    server = request.getfixturevalue("postgres")
    return lambda: {"store": server.store_url(server.new_schema())}


# It asks for the brokers, relays and vhost so that they outlast the daemons.
@pytest.fixture
def make_tarry(request, broker, vhost, start_broker, start_relay, new_store, tmp_path):
    """make_tarry(config, upstream=a broker or relay, account=a user, env=, wrapper=): a Tarry, not yet started."""
    daemons = request.node.stash.setdefault(DAEMONS, [])
    with contextlib.ExitStack() as stack:
        def make(config=None, upstream=broker, account=GUEST, **options):
            defaults = {"upstream": amqp.url(upstream, account), **new_store()}
            daemons.append(Tarry(tmp_path / f"tarry{len(daemons)}", defaults, config, **options))
            stack.callback(daemons[-1].close)
            return daemons[-1]
        yield make


@pytest.fixture
def start_tarry(make_tarry):
    """As make_tarry, and starts it. With ready=False it does not wait for the broker."""
    return lambda config=None, ready=True, **options: make_tarry(config, **options).start(ready=ready)


@pytest.fixture
def tarry(start_tarry):
    return start_tarry()


@pytest.fixture
def connect(vhost, make_tarry):
    """connect(target, user=, vhost=, **pika's parameters): a pika connection to a tarry, a broker or a relay."""
    connections = []

    def open_connection(target, user=GUEST, vhost=vhost, **parameters):
        connections.append(amqp.open_connection(target, vhost, user, **parameters))
        return connections[-1]
    yield open_connection
    for connection in filter(lambda made: made.is_open, connections):
        with contextlib.suppress(pika.exceptions.AMQPError):
            # A close would wait for an answer that a stalled or blocked peer never gives.
            connection._impl.ioloop.call_later(1, lambda stuck=connection: stuck._impl._terminate_stream(
                pika.exceptions.StreamLostError("no answer to close")))
            connection.close()


@pytest.fixture
def open_channel(connect):
    """As connect, but gives a channel with confirms on."""
    def open_confirming(target, *arguments, **options):
        channel = connect(target, *arguments, **options).channel()
        channel.confirm_delivery()
        return channel
    return open_confirming


@pytest.fixture
def channel(open_channel, tarry):
    """A channel through `tarry`, with confirms on."""
    return open_channel(tarry)


@pytest.fixture
def direct(open_channel, broker):
    """A channel straight to the shared broker, with confirms on."""
    return open_channel(broker)


@pytest.fixture
def raw(vhost, make_tarry):
    """raw(target): a RawClient that is logged in to `vhost`, or with handshake=False one that has sent nothing."""
    with contextlib.ExitStack() as stack:
        def open_client(target, handshake=True, **options):
            client = RawClient(target.port)
            stack.callback(client.close)
            return client.handshake(vhost, **options) if handshake else client
        yield open_client
