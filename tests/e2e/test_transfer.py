"""Export, import and backup."""

import json
import os
import random
import shutil
import stat
import subprocess
import time

import pytest
from support import amqp, wait_until
from support.lines import fill, line, parked
from support.tarry import BINARY, environment

HOUR = 3_600_000


def hold_a_mixture(tarry, channel, vhost):
    amqp.declare_queue(channel)
    for n, body in enumerate([b"", bytes(range(256)), "héllo\n".encode(), random.Random(1).randbytes(3 << 20)]):
        amqp.publish(channel, "", "q", body, HOUR, {"x-delay-key": n, "raw": b"\xff"}, message_id=str(n))
    fill(tarry, [line(vhost, exchange_base64="/w==", key_base64="AP8=", route="r", **parked("gone"),
                      policy={"to_exchange": "", "max_lateness_ms": 5, "nacked": "drop"})])


def leftovers(directory):
    return [path.name for path in directory.iterdir() if "partial" in path.name or "backup" in path.name]


def test_an_import_gives_back_what_was_exported(start_tarry, tarry, channel, vhost, tmp_path):
    hold_a_mixture(tarry, channel, vhost)
    exported = tarry.cli("export").stdout
    (tmp_path / "export.jsonl").write_text(exported)
    other = start_tarry()
    assert other.cli("import", tmp_path / "export.jsonl").stdout == "imported 5 messages, 0 already stored\n"
    assert other.cli("import", "-", input=exported).stdout == "imported 0 messages, 5 already stored\n"
    assert other.cli("export").stdout == exported and other.messages() == tarry.messages()
    assert json.loads(other.cli("export", "--key", "2").stdout)["body"] == "héllo\n"

    deliveries = []
    for daemon in (tarry, other):
        daemon.cli("release", "--state", "pending")
        deliveries.append([(each.body, vars(each.properties)) for each in amqp.receive(channel, "q", 4)])
    assert deliveries[0] == deliveries[1]


def test_a_message_of_the_greatest_size_moves(start_tarry, vhost):
    tarry = start_tarry({"max_message_size": "2MiB"})
    fill(tarry, [line(vhost, body="é" * (1 << 20))])
    assert json.loads(tarry.cli("export").stdout)["body"] == "é" * (1 << 20)
    for size, cause in ((2 << 20) + 1, "line 2: body is larger"), (9 << 20, "line 2: too long"):
        result = tarry.cli("import", "-", input="\n" + line(vhost, body="x" * size).rstrip() + "\n{", check=False)
        assert result.returncode == 1 and cause in result.stderr and "line 3:" in result.stderr


def test_bad_lines_are_named_and_a_second_import_finishes(tarry, vhost, tmp_path):
    good = [line(vhost, key=str(n), body="x" * 1000) for n in range(2000)]
    lines = [*good[:1], good[1][:50] + "\n", *good[2:1500], line(vhost, key="7"), good[1500].replace("AAA=", "/w=="),
             *good[1501:]]
    file = tmp_path / "export.jsonl"
    file.write_text("".join(lines))
    result = tarry.cli("import", file, check=False)
    assert result.returncode == 1 and result.stdout == "imported 1998 messages, 0 already stored\n"
    problems = result.stderr.splitlines()
    assert problems[0].startswith(f"{file}: line 2: not one JSON object")
    assert problems[1] == f"{file}: line 1501: another stored message has its key"
    assert problems[2].startswith(f"{file}: line 1502: properties")

    file.write_bytes(b"\xef\xbb\xbf" + "".join(good).replace("\n", "\r\n\r\n").strip().encode())
    assert tarry.cli("import", file).stdout == "imported 2 messages, 1998 already stored\n"
    assert "cannot read" in tarry.cli("import", tmp_path / "absent", check=False).stderr


def test_an_export_that_is_cut_short_fails(tarry, vhost):
    fill(tarry, (line(vhost, body="x" * 100_000) for _ in range(300)))
    command = [BINARY, "export", "--config", tarry.config_file]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=environment())
    assert result.returncode == 1 and b"No space left" in result.stderr

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()) as export:
        export.stdout.peek(1)
        tarry.stop()
        lines = export.stdout.readlines()
        assert export.wait() == 1 and b"broke off" in export.stderr.read()
    assert 0 < len(lines) < 300 and all(json.loads(each) for each in lines)


@pytest.mark.sqlite
def test_offline_export_reads_a_stopped_or_damaged_store(tarry, channel, vhost):
    hold_a_mixture(tarry, channel, vhost)
    amqp.publish(channel, "", "q", b"to be damaged", HOUR)
    exported = set(tarry.cli("export").stdout.split("\n"))
    tarry.stop()
    assert set(tarry.cli("export", "--offline").stdout.split("\n")) == exported

    store = tarry.data_dir / "tarry.db"
    store.write_bytes(store.read_bytes().replace(b"to be damaged", b"is damaged ##"))
    result = tarry.cli("export", "--offline", check=False)
    assert result.returncode == 1 and "skipped" in result.stderr
    assert set(result.stdout.split("\n")) == {each for each in exported if "to be damaged" not in each}


@pytest.mark.sqlite
def test_backup_restores_at_the_original_times(make_tarry, tarry, channel, vhost, tmp_path):
    hold_a_mixture(tarry, channel, vhost)
    tarry.cli("pause", "--exchange", "")
    sent = amqp.publish(channel, "", "q", b"soon", 2000)
    file = tmp_path / "copy.db"
    tarry.cli("backup", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and leftovers(tmp_path) == leftovers(tarry.data_dir) == []
    exported = tarry.cli("export").stdout
    assert "the store itself" in tarry.cli("backup", tarry.data_dir / "tarry.db", check=False).stderr

    restored = make_tarry()
    restored.data_dir.mkdir(mode=0o700)
    shutil.copy(file, restored.data_dir / "tarry.db")
    assert restored.start("--paused").cli("export").stdout == exported
    restored.cli("resume")
    delivery = amqp.receive_one(channel)
    assert delivery.body == b"soon" and delivery.at >= sent + 2


@pytest.mark.sqlite
def test_backup_is_consistent_while_traffic_flows(tarry, channel, vhost, tmp_path):
    fill(tarry, (line(vhost, body="x" * 100_000) for _ in range(300)))
    (tmp_path / "copy").mkdir()
    command = [BINARY, "backup", tmp_path / "copy/tarry.db", "--config", tarry.config_file]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment()) as backup:
        published = 0
        while backup.poll() is None:
            amqp.publish(channel, "", "numbered", str(published).encode(), HOUR)
            published += 1
    assert backup.returncode == 0
    copied = tarry.cli("export", "--offline", "--data-dir", tmp_path / "copy").stdout.splitlines()
    numbers = sorted(int(each["body"]) for each in map(json.loads, copied) if each["routing_key"] == "numbered")
    assert numbers == list(range(len(copied) - 300))


@pytest.mark.sqlite
def test_backup_that_fails_leaves_nothing(start_tarry, vhost, tmp_path):
    tarry = start_tarry()
    fill(tarry, (line(vhost, body="x" * 1_000_000) for _ in range(40)))
    file = tmp_path / "copy.db"
    file.write_text("yesterday's")
    command = [BINARY, "backup", file, "--config", tarry.config_file]

    for interrupt in (subprocess.Popen.terminate, lambda _: tarry.stop()):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment()) as backup:
            while not leftovers(tarry.data_dir) and backup.poll() is None:
                time.sleep(0.001)
            interrupt(backup)
        wait_until(lambda: not leftovers(tarry.data_dir), 30, "the copy to go")
        # On a loaded machine it may finish before it is interrupted.
        assert leftovers(tmp_path) == [] and (file.stat().st_size < 20 or file.stat().st_size > 40_000_000)

    (tarry.data_dir / "backup.tmp").mkdir()
    file.write_text("yesterday's")
    space = os.statvfs(tarry.data_dir)
    tarry.configure({"min_free_disk": 2 * space.f_blocks * space.f_frsize})
    assert leftovers(tarry.start(ready=False).data_dir) == []
    result = tarry.cli("backup", file, check=False)
    assert result.returncode == 1 and "min_free_disk" in result.stderr
    assert file.read_text() == "yesterday's" and leftovers(tmp_path) == leftovers(tarry.data_dir) == []
