"""`tarry migrate` on a stock broker that has been taught an exchange type with the plugin's name.

The command works on a whole broker, so each test has its own and checks much with it.
"""

import http.client
import http.server
import json
import re
import subprocess
import textwrap
import threading
from urllib.parse import quote

import pytest
import yaml

from support import free_port, wait_until
from support.amqp import (assert_held, declare_delayed, declare_queue, depth, open_connection, publish, receive,
                          receive_one)
from support.broker import GUEST, User
from support.certificates import Certificates
from support.migration import (APPLICATION, INLETS, TARRY, WORK_QUEUES, Traffic, add_delayed_type, add_narrow_users,
                               configuration, declare_application, management_url, topology)
from support.tarry import BINARY, SANITIZER_REPORT, environment


@pytest.fixture
def start_old_broker(start_broker, vhost, open_channel):
    """Starts a broker on which the application has declared all that it has."""
    def start(settings=None, plugins=()):
        broker = start_broker({"collect_statistics_interval": 200, **(settings or {})}, plugins)
        add_delayed_type(broker)
        add_narrow_users(broker, vhost)
        channel = open_channel(broker, APPLICATION)
        declare_application(channel)
        channel.connection.close()
        return broker
    return start


def wait_for_inlets(tarry):
    def ready():
        inlets = tarry.api("exchanges").json()["inlets"]
        return inlets and all(inlet["ready"] for inlet in inlets)
    wait_until(ready, 60, "the inlets")


def migrate(tarry, broker, *flags, **options):
    return tarry.cli("migrate", "--management", management_url(broker), *flags, **options)


def start_traffic(vhost, tarry, broker):
    with open_connection(tarry, vhost, APPLICATION) as connection:
        declare_delayed(connection.channel(), "orders")  # so tarry holds its messages, which the test's type cannot
    traffic = Traffic(vhost)
    traffic.consume(tarry, "orders", "audit", *WORK_QUEUES)
    traffic.publish("held", tarry, "orders", "orders", delay=300, pause=0.03)
    traffic.publish("plain", tarry, "orders", "orders", pause=0.03)
    traffic.publish("named", tarry, "", "work", pause=0.03)
    traffic.publish("routed", tarry, "front", "safe work", pause=0.03)
    traffic.publish("direct", broker, "orders", "orders", may_be_refused=True)
    traffic.publish("directwork", broker, "retry", "work", may_be_refused=True, pause=0.03)
    traffic.wait_flowing(6)
    return traffic


def assert_moved(broker, vhost, before):
    """All is as it was, but for the types and what pointed into `retry`."""
    expected = json.loads(re.sub(r'(exchange": |"events", )"retry"', r'\1"retry.tarry"', json.dumps(before)))
    for exchange in expected["exchanges"].values():
        exchange[0] = exchange[2].get("x-delayed-type", exchange[0])
    assert json.loads(json.dumps(topology(broker, vhost))) == expected


def test_an_application_moves_under_traffic_and_comes_back(start_old_broker, start_tarry, vhost, open_channel):
    broker = start_old_broker({"management.rates_mode": "basic"}, ["rabbitmq_shovel"])
    admin = open_channel(broker, heartbeat=0)
    declare_delayed(admin, "news/ü", "topic")
    broker.permit(TARRY, vhost, INLETS, ".*", INLETS)
    private = admin.queue_declare("", exclusive=True).method.queue
    admin.queue_bind(private, "news/ü", "sport.*")
    declare_queue(admin, "backlog", "events", "old.#", {"x-dead-letter-exchange": "retry", "x-max-length": 500})
    for number in range(300):
        publish(admin, "events", f"old.{number}", bytes(200_000 if number == 7 else number), headers={"n": number})
    broker.api("PUT", "policies", vhost, "retries", pattern="^audit$", definition={"dead-letter-exchange": "retry"})
    shovel = {"src-uri": f"amqp:///{vhost}", "src-queue": declare_queue(admin, "shovelled"),
              "dest-uri": f"amqp:///{vhost}", "dest-exchange": "retry", "dest-exchange-key": "audit"}
    broker.api("PUT", "parameters", "shovel", vhost, "in", value=shovel)
    tarry = start_tarry(upstream=broker, account=TARRY, ready=False)
    before = topology(broker, vhost)

    plan = migrate(tarry, broker).stdout
    for words in ("let user 'application' write to 'retry.tarry'", "policy 'retries' at", "shovel 'in' at",
                  "binding from 'events'", "queue 'safe work'", "exchange 'front'", "exchange 'news/ü'",
                  "unroutable: drop", "tarry has no inlet for exchange 'retry'"):
        assert words in plan
    assert topology(broker, vhost) == before
    advice = yaml.safe_load(textwrap.dedent(plan.split("The configuration to use:\n")[1].split("\n\n")[0]))
    assert advice == configuration(vhost)
    tarry.reload(advice)
    wait_for_inlets(tarry)
    traffic = start_traffic(vhost, tarry, broker)
    wait_until(lambda: len(re.findall(r"user 'application'.*: \d+ published", migrate(tarry, broker).stdout)) == 2,
               60, "the plan to list the two publishers that are on the broker")

    migrate(tarry, broker, "--apply")
    assert_moved(broker, vhost, before)
    assert broker.api("GET", "parameters", "shovel", vhost, "in")["value"] == {**shovel, "dest-exchange": "retry.tarry"}
    [saved] = tarry.data_dir.glob("definitions-*.json")
    assert saved.stat().st_mode & 0o777 == 0o600 and "x-delayed-message" in saved.read_text()
    assert "Steps:" not in migrate(tarry, broker, "--apply").stdout

    declare_application(open_channel(tarry, APPLICATION))
    assert_moved(broker, vhost, before)
    sent = publish(open_channel(tarry), "news/ü", "sport.chess", delay=200)
    assert_held(receive_one(admin, private), sent, 200)
    for stream, exchange, key, options in (("loop", "", "work", {"retry_delay": 300}),
                                           ("bound", "events", "audit", {"delay": 300}),
                                           ("alternate", "front", "audit", {"delay": 300})):
        traffic.publish(stream, tarry, exchange, key, pause=0.05, **options)
    traffic.wait_flowing(9)
    assert {name.split()[0] for name in traffic.finish()} <= {"directwork"}

    traffic = start_traffic(vhost, tarry, broker)
    migrate(tarry, broker, "--back")
    traffic.wait_flowing(6)
    traffic.finish()
    assert topology(broker, vhost) == before
    assert broker.api("GET", "parameters", "shovel", vhost, "in")["value"] == shovel
    assert [(each.method.routing_key, len(each.body), each.headers) for each in receive(admin, "backlog", 300)] == [
        (f"old.{number}", 200_000 if number == 7 else number, {"n": number}) for number in range(300)]
    assert depth(admin, "backlog") == 0


class Killer(http.server.ThreadingHTTPServer):
    """Passes requests on to the management API, and kills `victim` after each change that is new to it."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            request = (self.command, self.path, self.rfile.read(int(self.headers["Content-Length"])))
            broker = http.client.HTTPConnection("127.0.0.1", self.server.management_port, timeout=60)
            broker.request(*request, dict(self.headers))
            answer = broker.getresponse()
            body = answer.read()
            if self.command != "GET" and request not in self.server.seen:
                self.server.seen.add(request)
                return self.server.victim.kill()
            self.send_response_only(answer.status)
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_POST = do_DELETE = do_GET

    def __init__(self, broker):
        super().__init__(("127.0.0.1", free_port()), self.Handler)
        self.management_port, self.seen, self.victim = broker.management_port, set(), None
        threading.Thread(target=self.serve_forever, daemon=True).start()


def test_it_can_be_killed_after_every_step(start_old_broker, start_tarry, vhost, open_channel, cleanup):
    broker = start_old_broker()
    admin = open_channel(broker, heartbeat=0)
    broker.api("PUT", "policies", vhost, "short", pattern="^retry|^tarry", priority=3, definition={"max-length": 1})
    declare_delayed(admin, "inner", internal=True)
    broker.permit(TARRY, vhost, INLETS, ".*", INLETS)
    admin.queue_delete("safe work")
    declare_queue(admin, "safe work", "front")
    declare_queue(admin, "backlog", arguments={"x-dead-letter-exchange": "retry", "x-queue-type": "quorum"})
    for number in range(50):
        publish(admin, "", "backlog", str(number))
    config = configuration(vhost)
    config["routes"].insert(0, {"match": {"vhost": vhost, "exchange": "inner"}, "inlet": True})
    tarry = start_tarry(config, upstream=broker, account=TARRY, ready=False)
    wait_for_inlets(tarry)
    before = topology(broker, vhost)
    traffic = start_traffic(vhost, tarry, broker)
    killer = cleanup.enter_context(Killer(broker))
    cleanup.callback(killer.shutdown)

    while not killer.victim or killer.victim.returncode != 0:
        killer.victim = subprocess.Popen(
            [BINARY, "migrate", "--config", tarry.config_file, "--apply", "--management",
             f"http://guest:guest@127.0.0.1:{killer.server_port}"],
            env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        errors = killer.victim.communicate(timeout=120)[1]
        assert killer.victim.returncode in (0, -9) and not SANITIZER_REPORT.search(errors), errors
        tarry.api(f"standstill?vhost={quote(vhost)}&for=0s", "POST")  # in place of waiting until it lapses

    assert len(killer.seen) > 30
    assert not broker.api("GET", "exchanges", vhost, "inner")["internal"]
    wait_until(lambda: all(broker.api("GET", "queues", vhost, queue).get("policy") == "retry.tarry"
                           for queue in ("retry.tarry", "retry.tarry.expired")), what="the inlet to be shielded")
    assert_moved(broker, vhost, before)
    traffic.wait_flowing(6)
    traffic.finish()
    assert [int(each.body) for each in receive(admin, "backlog", 50)] == list(range(50))
    assert depth(admin, "backlog") == 0


def test_it_refuses_what_would_lose_a_message_or_break_an_application(start_old_broker, start_tarry, vhost,
                                                                      open_channel, tmp_path):
    certificates, https = Certificates(tmp_path / "https"), free_port()
    cert, key = certificates.issue("localhost")
    broker = start_old_broker({"management.ssl.ip": "127.0.0.1", "management.ssl.port": https,
                               "management.ssl.certfile": cert, "management.ssl.keyfile": key,
                               "management.ssl.cacertfile": certificates.ca})
    tarry = start_tarry(upstream=broker, account=TARRY, ready=False)

    def refusal(*flags, url=management_url(broker)):
        result = tarry.cli("migrate", "--management", url, "--apply", *flags, check=False)
        assert result.returncode == 1 and "secret" not in result.stdout + result.stderr
        return result.stderr

    secure = f"https://guest@localhost:{https}/#/queues"
    (tmp_path / "password").write_bytes(b"guest\r\n")
    login = ["--management-password-file", tmp_path / "password"]
    assert "certificate verify failed" in refusal(*login, url=secure)
    assert "has no inlet" in refusal(*login, "--management-ca", certificates.ca, url=secure)
    assert "Check the password" in refusal(url=management_url(broker, User("guest", "wrong-secret")))
    assert "administrator tag" in refusal(url=management_url(broker, APPLICATION))
    stranger = User("stranger", "secret")
    broker.add_user(stranger, "administrator")
    assert "'stranger' needs configure, write, read permission" in refusal(url=management_url(broker, stranger))
    assert "nothing listens" in refusal(url=f"http://guest:secret@127.0.0.1:{free_port()}")
    assert "percent-encode" in refusal(url="http://guest:secret@a@127.0.0.1")

    tarry.reload(configuration(vhost))
    wait_for_inlets(tarry)
    outsider = open_channel(broker, heartbeat=0)
    outsider.queue_declare("private", exclusive=True, arguments={"x-dead-letter-exchange": "retry"})
    outsider.basic_consume("work", lambda *_: None)
    broker.permit(TARRY, vhost, INLETS, r"^retry", INLETS)
    before = topology(broker, vhost)
    wait_until(lambda: "queue 'work' in vhost" in migrate(tarry, broker).stdout, 60, "the consumer to be seen")
    errors = refusal()
    assert "has a consumer on" in errors and "queue 'private'" in errors
    assert "tarry's account 'tarry' needs write permission on 'orders'" in errors
    assert topology(broker, vhost) == before
    outsider.connection.close()
    add_narrow_users(broker, vhost)
    wait_until(lambda: "put right" not in migrate(tarry, broker).stdout, 60, "the consumer to be gone")

    # The broker lets only an impersonator copy another user's message.
    application = open_channel(tarry, APPLICATION, heartbeat=0)
    for user in [None] * 20 + [APPLICATION.name, None]:
        publish(application, "", "safe work", user_id=user)
    assert "impersonator" in refusal()
    wait_until(lambda: depth(application, "safe work") >= 22)
    assert depth(application, "safe work") == 22 and "tarry-migrate" not in str(topology(broker, vhost))
    application.queue_purge("safe work")
    publish(application, "", "safe work", b"signed", user_id=APPLICATION.name)
    broker.add_user(GUEST, "administrator,impersonator")

    # A message that a consumer has not acked would go with its queue.
    broker.ctl("eval", 'persistent_term:put({waiting, <<"orders">>}, 7).')
    publish(application, "", "work", b"unacked")
    taken = []
    for queue in WORK_QUEUES:
        application.basic_consume(queue, lambda _, method, *rest: taken.append(method), consumer_tag=queue)
    wait_until(lambda: application.connection.process_data_events(0.1) or len(taken) == 2)
    errors, logged = [], len(tarry.log)
    run = threading.Thread(target=lambda: errors.append(refusal()))
    run.start()
    for method in sorted(taken, key=lambda method: method.consumer_tag):  # as the plan has the queues
        stopped = f'queue="{method.consumer_tag}" only_consumers'
        wait_until(lambda: stopped in tarry.log[logged:], 60, "the consumer to be stopped")
        run.join(1.5)
        assert topology(broker, vhost)["queues"][method.consumer_tag]["x-dead-letter-exchange"] == "retry"
        application.basic_reject(method.delivery_tag)
    run.join()
    assert "the plugin holds 7 messages for exchange 'orders'" in errors[0]
    assert topology(broker, vhost)["exchanges"]["orders"][0] == "x-delayed-message"
    wait_until(lambda: application.connection.process_data_events(0.1) or len(taken) == 4)

    broker.ctl("eval", 'persistent_term:put({waiting, <<"orders">>}, 0).')
    migrate(tarry, broker, "--apply")
    assert topology(broker, vhost)["exchanges"]["orders"][0] == "direct"
