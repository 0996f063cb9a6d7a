import random
import ssl

import pika
import pytest

from support import free_port
from support.amqp import assert_round_trip, declare_queue, publish, receive
from support.certificates import Certificates
from support.raw import PROTOCOL_HEADER, RawClient


def secure_upstream(broker, host="localhost", **upstream_tls):
    config = {"upstream": f"amqps://guest:guest@{host}:{broker.tls_port}"}
    return config | ({"upstream_tls": {name: str(value) for name, value in upstream_tls.items()}}
                     if upstream_tls else {})


@pytest.fixture
def listener(broker, tmp_path):
    """The port of a TLS listener, and its settings."""
    port = free_port()
    cert, key = broker.certificates.issue("localhost", tmp_path)
    return port, {"tls": {"listen": f"127.0.0.1:{port}", "cert": cert, "key": key}}


def test_tls_on_both_sides_beside_the_plain_listener(start_tarry, broker, listener, open_channel):
    port, settings = listener
    tarry = start_tarry(settings | secure_upstream(broker, ca=broker.certificates.ca))
    secure = open_channel(tarry, port=port,
                          ssl_options=pika.SSLOptions(broker.certificates.client_context(), "localhost"))
    declare_queue(secure)
    assert_round_trip(open_channel(tarry), secure)
    body = random.Random(0).randbytes(2_000_000)
    for delay in None, 1:
        publish(secure, "", "q", body, delay)
    assert all(delivery.body == body for delivery in receive(secure, count=2))


def test_failed_handshakes_end_only_their_own_connection(start_tarry, broker, listener, tmp_path, cleanup):
    port, settings = listener
    start_tarry(settings | {"handshake_timeout": "2s"})

    def client(context=None):
        made = RawClient(port)
        cleanup.callback(made.close)
        if context:
            made.socket = context.wrap_socket(made.socket, server_hostname="localhost")
        return made
    silent, plain = client(), client()
    plain.write(PROTOCOL_HEADER)
    assert plain.read() is None
    with pytest.raises(ssl.SSLCertVerificationError):
        client(Certificates(tmp_path / "other").client_context())
    assert silent.read() is None
    assert client(broker.certificates.client_context()).greet().version_minor == 9


@pytest.mark.parametrize("fault", ["not among the system's roots", "another authority", "another host", "another name"])
def test_a_broker_that_cannot_prove_itself_is_not_used(start_tarry, broker, raw, tmp_path, fault):
    ca = broker.certificates.ca
    tarry = start_tarry({"not among the system's roots": secure_upstream(broker),
                         "another authority": secure_upstream(broker, ca=Certificates(tmp_path / "other").ca),
                         "another host": secure_upstream(broker, "127.0.0.1", ca=ca),
                         "another name": secure_upstream(broker, ca=ca, server_name="mq.example")}[fault], ready=False)
    tarry.wait_log("certificate")
    assert not tarry.ready()
    client = raw(tarry, handshake=False)
    client.write(PROTOCOL_HEADER)
    assert all(frame.method.NAME == "Connection.Close" for frame in client.read_to_end())


def test_the_systems_roots_are_the_default_and_server_name_says_whom_to_expect(start_tarry, broker, open_channel):
    tarry = start_tarry(secure_upstream(broker, "127.0.0.1", server_name="localhost"),
                        env={"SSL_CERT_FILE": str(broker.certificates.ca)})
    channel = open_channel(tarry)
    declare_queue(channel)
    assert_round_trip(channel, channel)
