"""The unit, and the daemon's side of what systemd expects."""

import re
import signal
import socket
import subprocess
import time
import uuid

import pytest
from support import ROOT, amqp, listening, wait_until
from support.tarry import BINARY

UNIT = ROOT / "systemd/tarry.service"


def analyze(*arguments):
    result = subprocess.run(["systemd-analyze", *arguments], text=True, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT)
    assert result.returncode == 0, result.stdout
    return result.stdout


def unit_words(setting):
    return " ".join(re.findall(rf"^{setting}=(.*)$", UNIT.read_text(), re.M)).split()


class Manager:
    """The receiving end of sd_notify."""

    def __init__(self):
        name = f"tarry-notify-{uuid.uuid4().hex}"
        self.env = {"NOTIFY_SOCKET": f"@{name}"}
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(f"\0{name}")
        self.lines = []

    def expect(self, start, timeout=30):
        """Waits for a line that starts so, and returns the lines up to it."""
        deadline = time.monotonic() + timeout
        seen = []
        while not (seen and seen[-1].startswith(start)):
            if not self.lines:
                self.socket.settimeout(max(deadline - time.monotonic(), 0.001))
                self.lines = self.socket.recv(4096).decode().splitlines()
            seen.append(self.lines.pop(0))
        return seen


@pytest.fixture
def manager():
    manager = Manager()
    with manager.socket:
        yield manager


def test_the_installed_unit_verifies_and_is_well_confined(tmp_path):
    subprocess.run(["cmake", "--install", BINARY.parent, "--prefix", tmp_path], check=True, capture_output=True)
    unit = tmp_path / "lib/systemd/system/tarry.service"
    assert f"ExecStart={tmp_path}/bin/tarry run\n" in unit.read_text()
    assert analyze("verify", "--man=false", unit) == ""
    exposure = re.search(r"exposure level for tarry.service: ([\d.]+)", analyze("security", "--offline=true", unit))
    assert float(exposure[1]) <= 2.0


def test_it_reports_start_reload_and_stop(manager, make_tarry):
    tarry = make_tarry(env=manager.env).start()
    manager.expect("READY=1")
    for config in ("retry_for: 1m", "retry_for: refused"):
        tarry.reload(config)
        manager.expect("RELOADING=1")
        manager.expect("READY=1")
    tarry.stop()
    manager.expect("STOPPING=1")


def test_it_is_ready_without_its_broker_and_says_when_the_broker_comes(manager, make_tarry, start_relay, broker):
    relay = start_relay(broker)
    relay.refuse()
    tarry = make_tarry(upstream=relay, env=manager.env).start(ready=False)
    before = manager.expect("READY=1")
    assert listening(tarry.port)
    statuses = [line for line in before if line.startswith("STATUS=")] or manager.expect("STATUS=")[-1:]
    relay.resume()
    wait_until(tarry.ready)
    wait_until(lambda: manager.expect("STATUS=")[-1] not in statuses)


def test_a_daemon_that_cannot_listen_never_reports_ready(manager, make_tarry):
    tarry = make_tarry()
    with socket.create_server(("127.0.0.1", tarry.port)):
        assert tarry.cli("run", env=manager.env, check=False).returncode != 0
    with pytest.raises(TimeoutError):
        manager.expect("READY=1", timeout=0.1)


def test_the_watchdog_is_fed_by_a_running_daemon_alone(manager, make_tarry):
    tarry = make_tarry(env={**manager.env, "WATCHDOG_USEC": "2000000"}).start()
    for _ in range(3):
        manager.expect("WATCHDOG=1")
    tarry.process.send_signal(signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        for _ in range(100):
            manager.expect("WATCHDOG=1", timeout=1.5)
    tarry.process.send_signal(signal.SIGCONT)
    manager.expect("WATCHDOG=1")


@pytest.mark.parametrize("to_journal", [True, False])
def test_log_lines_carry_a_priority_only_when_they_go_to_the_journal(make_tarry, to_journal):
    tarry = make_tarry()
    tarry.log_file.touch()
    stream = (tarry.log_file if to_journal else tarry.config_file).stat()
    tarry.env = {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
    tarry.start().reload("retry_for: refused")
    complaint = tarry.wait_log(r"(?m)^.*retry_for.*$")[0]
    assert complaint.startswith(("<3>", "<4>")) == to_journal
    assert {bool(re.match(r"<[2-7]>", line)) for line in tarry.log.splitlines()} == {to_journal}


def system_calls(group):
    words = re.findall(r"^ +([@\w-]+)$", analyze("syscall-filter", group), re.M)
    return {call for word in words for call in (system_calls(word) if word[0] == "@" else [word])}


@pytest.mark.sqlite
def test_the_main_job_stays_within_the_unit_s_filters(make_tarry, open_channel, direct, tmp_path):
    trace = tmp_path / "trace"
    # LeakSanitizer needs ptrace for itself.
    tarry = make_tarry(wrapper=["strace", "--daemonize", "--follow-forks", "--output", trace],
                       env={"ASAN_OPTIONS": "detect_leaks=0"}).start()
    amqp.publish(open_channel(tarry), "", amqp.declare_queue(direct), delay=100)
    amqp.receive_one(direct)
    tarry.cli("backup", tmp_path / "backup")
    tarry.reload()
    tarry.stop()

    text = trace.read_text(errors="replace")
    used = set(re.findall(r"^\d+ +(\w+)\(", text, re.M))
    allowed, denied = unit_words("SystemCallFilter")
    # SQLite calls fchown only as root, which a test may be and the service is not.
    assert used - {"fchown"} <= system_calls(allowed) - system_calls(denied.lstrip("~"))
    assert used & {"fsync", "fdatasync"}
    # glibc's resolver tries netlink and does without it.
    assert set(re.findall(r" socket\((AF_\w+)", text)) - {"AF_NETLINK"} <= set(unit_words("RestrictAddressFamilies"))
