"""The HTTP port: the token, the API's rules, its limits, health and metrics."""

import contextlib
import resource
import socket
import stat
import subprocess
import time

from support import amqp, wait_until
from support.lines import fill, line, parked

FAMILIES = """pending_messages pending_bytes parked_messages parked_bytes oldest_overdue_seconds accepted_total
    release_lateness_seconds_count commit_seconds_count released_total cancelled_total cancel_misses_total
    refused_total release_failures_total upstream_up client_connections store_bytes build_info paused""".split()


def connect_http(tarry):
    return socket.create_connection(("127.0.0.1", tarry.http_port), timeout=30)


def exchange_bytes(tarry, request):
    """All that the daemon says until it closes."""
    with connect_http(tarry) as connection:
        connection.sendall(request.encode())
        return connection.makefile("rb").read().decode()


def check_with_promtool(tarry):
    text = tarry.http("/metrics").text
    result = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return text


def test_the_api_needs_the_token_which_is_private_and_lasts(tarry):
    token, file = tarry.token, tarry.data_dir / "api-token"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for authorization in ("", "Bearer", "Bearer " + token[:-1], "Bearer " + token[::-1], token):
        for method, path in (("GET", "messages"), ("POST", "cancel?all=true"), ("GET", "unknown")):
            assert tarry.http("/api/v1/" + path, method, headers={"Authorization": authorization}).status == 401
    assert tarry.api("messages").json()["messages"] == []
    file.chmod(0o644)
    tarry.restart()
    assert tarry.token == token and stat.S_IMODE(file.stat().st_mode) == 0o600 and token not in tarry.log


def test_a_request_that_is_not_understood_changes_nothing(tarry, vhost):
    fill(tarry, [line(vhost)])
    for path, method, body, status in [
        ("cancel?all=true", "GET", None, 405),
        ("cancel?all=true&exchnage=other", "POST", None, 400),
        ("cancel?all=true&dry_run", "POST", None, 400),
        ("cancel?all=true&key", "POST", None, 400),
        ("cancel?all=false", "POST", None, 400),
        ("cancel?all=true&limit=0", "POST", None, 400),
        ("cancel?all=true", "POST", {"exchange": "other"}, 413),
        ("cancel?all=true", "POST", iter([b"exchange=other"]), 413),
        ("cancel?all=true&key=%zz", "POST", None, 400),
        ("pause?exchnage=other", "POST", None, 400),
        ("messages?limit=1001", "GET", None, 400),
        ("messages/short", "GET", None, 400),
        ("nothing", "GET", None, 404),
    ]:
        response = tarry.api(path, method, body)
        assert response.status == status and response.json()["error"], path
    assert len(tarry.messages()) == 1 and tarry.metric("paused") == 0


def test_pages_follow_one_another(tarry, vhost):
    fill(tarry, (line(vhost, key=str(n), routing_key=str(n % 3)) for n in range(600)))
    for query, expected in (("limit=100", range(600)), ("limit=50&routing_key=1", range(1, 600, 3))):
        pages = [tarry.api(f"messages?{query}").json()]
        while pages[-1]["cursor"]:
            pages.append(tarry.api(f"messages?{query}&cursor={pages[-1]['cursor']}").json())
        assert [int(message["key"]) for page in pages for message in page["messages"]] == list(expected)
        assert len(pages[0]["messages"]) in (50, 100)


def test_a_change_goes_on_from_its_cursor_with_the_same_time(tarry, vhost):
    fill(tarry, (line(vhost, key=str(n)) for n in range(5)))
    tarry.cli("pause")
    page = tarry.api("messages?limit=2").json()
    time.sleep(0.01)
    assert tarry.api(f"release?all=true&cursor={page['cursor']}", "POST").json()["changed"] == 3
    assert [message["key"] for message in tarry.messages() if message["due"] == page["now"]] == ["2", "3", "4"]


def test_what_falls_due_when(tarry, vhost):
    fill(tarry, [line(vhost, 600), line(vhost, 600), line(vhost, 3 * 86400), line(vhost, 900, **parked("no"))])
    minutes = tarry.api("due").json()["counts"]
    assert len(minutes) == 60 and sum(minutes) == sum(minutes[9:12]) == 2
    assert sum(tarry.api("due?step_minutes=1440&steps=5").json()["counts"]) == 3


def test_keep_alive_head_and_old_clients(tarry):
    answers = exchange_bytes(tarry, "GET /healthz HTTP/1.1\r\n\r\nHEAD /metrics HTTP/1.1\r\n\r\n"
                                    "GET /readyz HTTP/1.0\r\n\r\n")
    assert answers.count("HTTP/1.1 200 OK") == 3 and "tarry_" not in answers and answers.endswith("\r\n\r\nready\n")


def test_what_is_too_large_or_not_http_is_refused(tarry):
    start = f"POST /api/v1/import HTTP/1.1\r\nAuthorization: Bearer {tarry.token}\r\n"
    for request, status in [
        (start + "Content-Length: 99999999999\r\n\r\n", 413),
        (start + "Transfer-Encoding: chunked\r\n\r\nfffffffff\r\n", 413),
        (start + "Filler: " + "x" * 100_000, 431),
        ("POST /api/v1/import HTTP/1.1\r\nContent-Length: 1000\r\n\r\n", 401),
        ("AMQP\0\0\t\1 \r\n\r\n", 400),
    ]:
        assert exchange_bytes(tarry, request).startswith(f"HTTP/1.1 {status} "), request[:200]


def answers(tarry):
    with contextlib.suppress(OSError):
        return tarry.http("/healthz").status == 200


def test_too_many_connections_are_survived(tarry):
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connect_http(tarry)) for _ in range(300)]
        assert connections[-1].recv(1) == b""
    wait_until(lambda: answers(tarry), 30, "room for a connection")


def test_running_out_of_file_descriptors_is_survived(tarry):
    limits = resource.prlimit(tarry.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(tarry.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with connect_http(tarry):
        tarry.wait_log("cannot accept HTTP connections")
    resource.prlimit(tarry.process.pid, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: answers(tarry), 30, "it to accept again")


def test_readiness_follows_the_broker(start_tarry, start_relay, broker):
    relay = start_relay(broker)
    tarry = start_tarry(upstream=relay)
    relay.refuse()
    tarry.wait_metric("upstream_up", 0)
    response = tarry.http("/readyz")
    assert (response.status, response.text) == (503, "the broker is not reachable\n")
    assert tarry.http("/healthz").status == 200 and "broker   DOWN" in tarry.cli("status").stdout


def test_an_idle_daemon_shows_every_family(tarry):
    samples = {sample.replace("{", " ").split()[0] for sample in check_with_promtool(tarry).splitlines()}
    assert samples >= {f"tarry_{family}" for family in FAMILIES}


def test_metrics_count_what_happens(tarry, channel, vhost):
    amqp.declare_queue(channel, "q", amqp.declare_delayed(channel, 'é"\\'))
    amqp.publish(channel, 'é"\\', "q", b"soon", 1)
    amqp.receive_one(channel)
    for headers in ({"x-delay-key": "a"}, {"x-delay-key": "a"}, {"x-delay-key": "a", "x-delay-mode": "keep"},
                    {"x-delay-key": "b"}, {"x-delay-cancel": "b"}, {"x-delay-cancel": "b"}):
        amqp.publish(channel, 'é"\\', "q", b"later", 3_600_000, headers)
    labels = {"vhost": vhost, "exchange": 'é"\\'}
    tarry.wait_metric("pending_messages", 1, **labels)
    for name, value in {"accepted_total": 4, "released_total": 1, "replaced_total": 1, "kept_out_total": 1,
                        "cancelled_total": 1, "cancel_misses_total": 1, "pending_bytes": 5,
                        "release_lateness_seconds_count": 1, "oldest_overdue_seconds": 0}.items():
        assert tarry.metric(name, **labels) == value, name
    assert tarry.metric("client_connections") == 1 and tarry.metric("commit_seconds_count") >= 7
    wait_until(lambda: sum(period["accepted"] for period in tarry.api("activity").json()["periods"]) == 4, 30,
               "the activity to add up")

    tarry.cli("pause")
    start = time.time()
    fill(tarry, [line(vhost, -100, exchange_base64="/wo=")])
    assert 100 <= tarry.metric("oldest_overdue_seconds", exchange="\\xff\\x0a") <= 101 + time.time() - start
    check_with_promtool(tarry)


def test_scrapes_and_status_answer_while_the_store_hangs(start_tarry, start_relay, postgres, vhost, tmp_path):
    relay = start_relay(postgres)
    tarry = start_tarry({"store": postgres.store_url(postgres.new_schema(), [relay])})
    fill(tarry, [line(vhost)])
    assert "pg_dump" in tarry.cli("backup", tmp_path / "copy.db", check=False).stderr
    assert tarry.metric("pending_messages") == 1 and tarry.api("status").json()["store"]["readable"]

    relay.stall()
    start = time.monotonic()
    assert (tarry.metric("store_readable"), tarry.metric("pending_messages")) == (0, 1)
    status = tarry.api("status").json()
    assert not status["store"]["readable"] and status["total"]["pending"] == 1
    assert time.monotonic() - start < 10
    relay.refuse()
    assert "the store is not available" in tarry.cli("list", check=False).stderr
    relay.resume()
    tarry.wait_metric("store_readable", 1)
