"""SIGHUP."""

import socket
import ssl
import time

import pika

from support import amqp, free_port, held
from support.amqp import declare_queue, publish, receive, receive_one
from support.certificates import Certificates
from support.held import reload


def route_to(queue):
    return {"routes": [{"match": {"routing_key": "in"}, "delay": "1h", "to": {"routing_key": queue}}]}


def test_new_routes_apply_on_open_connections_and_not_to_what_is_held(start_tarry, open_channel):
    tarry = start_tarry(route_to("a"))
    channel = open_channel(tarry)
    for queue in "in", "a", "b":
        declare_queue(channel, queue)
    publish(channel, "", "in", b"a")
    assert "reloaded" in reload(tarry, route_to("b"))
    publish(channel, "", "in", b"b")
    assert "reloaded" in reload(tarry, {"max_delay": "1s"})
    publish(channel, "", "in", b"in")
    assert len(tarry.messages()) == 2
    tarry.cli("release", "--all")
    for queue in "in", "a", "b":
        assert receive_one(channel, queue).body == queue.encode()
    with amqp.refused(406, "max_delay"):
        publish(channel, "", "in", b"", 1001)


def test_a_bad_file_is_refused_and_the_old_settings_stay(start_tarry, open_channel):
    tarry = start_tarry(route_to("a"))
    channel = open_channel(tarry)
    assert "tarry.yaml:2:" in reload(tarry, "routes:\n  - dealy: 1s\n")
    assert "refused" in reload(tarry, {"upstream_tls": {"ca": "tarry.yaml"}})
    tarry.config_file.unlink()
    assert "refused" in reload(tarry)
    publish(channel, "", "in")
    tarry.configure({})
    assert len(tarry.messages()) == 1


def test_a_setting_that_needs_a_restart_is_named_and_the_rest_applies(tarry, open_channel):
    assert "reloaded" in reload(tarry, {"listen": free_port(), **route_to("a")})
    assert "a change to listen needs a restart" in tarry.log
    publish(open_channel(tarry), "", "in")
    assert len(tarry.messages()) == 1


def test_a_new_release_rate_applies_to_what_is_held(start_tarry, open_channel):
    tarry = start_tarry({"routes": [{"name": "slow", "release_rate": "1/h"}]})
    channel = open_channel(tarry)
    declare_queue(channel)
    for _ in range(10):
        publish(channel, "", "q", b"", 1)
    time.sleep(0.3)
    assert amqp.depth(channel) <= 1
    reload(tarry, {"routes": [{"name": "slow", "release_rate": "1000/s"}]})
    receive(channel, count=10)


def test_certificates_are_renewed_without_dropping_a_connection(start_tarry, open_channel, tmp_path):
    authority = Certificates(tmp_path / "tls")
    cert, key = authority.issue("localhost")
    port = free_port()
    tarry = start_tarry({"tls": {"listen": port, "cert": cert, "key": key}})

    def served():
        with socket.create_connection(("127.0.0.1", port)) as plain:
            with authority.client_context().wrap_socket(plain, server_hostname="localhost") as secure:
                return ssl.DER_cert_to_PEM_cert(secure.getpeercert(binary_form=True))

    channel = open_channel(tarry, port=port, ssl_options=pika.SSLOptions(authority.client_context(), "localhost"))
    old = served()
    authority.issue("localhost")
    assert "reloaded" in reload(tarry)
    new = served()
    assert old != new == (authority.directory / "localhost.pem").read_text()

    _, other_key = authority.issue("other")
    assert "refused" in reload(tarry, {"tls": {"listen": port, "cert": cert, "key": other_key}})
    assert served() == new
    declare_queue(channel)
    publish(channel, "", "q", b"still here", 1)
    assert amqp.bodies(held.drain(tarry, channel)) == [b"still here"]
