"""`tarry migrate --convert`, which needs no broker and no daemon."""

import json

import pytest

from support.amqp import assert_held, publish, receive_one
from support.tarry import run_tarry


def definitions(vhost="/"):
    lasting = {"vhost": vhost, "durable": True, "auto_delete": False}
    return {
        "exchanges": [
            {"name": "später", "type": "x-delayed-message", **lasting, "arguments": {"x-delayed-type": "direct"}},
            {"name": "events", "type": "fanout", **lasting, "arguments": {"weight": 0.25, "whole": 2.0}}],
        "queues": [{"name": "work", **lasting, "arguments": {"x-dead-letter-exchange": "später"}}],
        "bindings": [{"vhost": vhost, "source": source, "destination": destination, "destination_type": kind,
                      "routing_key": "work", "arguments": {}}
                     for source, destination, kind in (("später", "work", "queue"), ("events", "später", "exchange"))]}


TEXT = json.dumps(definitions(), indent=1, ensure_ascii=False)


@pytest.fixture
def convert(tmp_path):
    def run(content, *flags):
        (tmp_path / "definitions.json").write_bytes(content if isinstance(content, bytes) else content.encode())
        return run_tarry("migrate", "--convert", tmp_path / "definitions.json", *flags, check=False)
    return run


def test_only_the_types_change_however_the_file_was_saved(convert):
    expected = definitions()
    expected["exchanges"][0]["type"] = "direct"
    for text in (TEXT, "\ufeff" + TEXT.replace("\n", "\r\n") + "\r\n\r\n", json.dumps(definitions()),
                 TEXT.encode("utf-16"), "// the shop\n" + TEXT.replace('"direct"', '"direct",')):
        result = convert(text)
        assert result.returncode == 0 and repr(json.loads(result.stdout)) == repr(expected)
        assert "queue 'work' points into 'später'" in result.stderr and "binding from 'events'" in result.stderr
    assert run_tarry("migrate", "--convert", "-", input=result.stdout).stdout == result.stdout


def test_a_bad_file_gets_an_error_with_its_line(convert):
    for content, words in ((TEXT.replace('"fanout",', '"fanout"'), "line 16: not JSON"),
                           (TEXT.encode("latin-1"), "line 4: not JSON in UTF-8"),
                           (TEXT[:TEXT.index("events")], "line 14: not JSON"),
                           (TEXT + "\n" + TEXT, f"line {TEXT.count(chr(10)) + 2}: not JSON"),
                           (TEXT.encode("utf-16-le"), "line 1: the file seems to be in UTF-16"),
                           (TEXT.replace("x-delayed-type", "x-delay-type"), "line 5: exchange 'später' needs"),
                           (TEXT.replace('"name": "später"', '"name": null'), "line 5: this exchange has no name"),
                           ('{\n"exchanges": {}}', 'line 2: "exchanges" must be a list'),
                           ("[]", "line 1: not a definitions file"), ("", "line 1: not JSON")):
        result = convert(content)
        assert (result.returncode, result.stdout) == (1, "") and f"definitions.json: {words}" in result.stderr


def test_a_file_with_inlets_loads_into_a_stock_broker_and_delays(convert, broker, vhost, start_tarry, direct):
    file = definitions(vhost)
    file["exchanges"][0]["internal"] = True
    file["policies"] = [{"vhost": vhost, "name": "brief", "pattern": "^sp", "apply-to": "all", "priority": 0,
                         "definition": {"message-ttl": 0}}]
    converted = convert(json.dumps(file), "--inlets")
    assert converted.stderr == "" and convert(converted.stdout, "--inlets").stdout == converted.stdout
    broker.api("POST", "definitions", **json.loads(converted.stdout))
    assert broker.api("GET", "queues", vhost, "work")["arguments"]["x-dead-letter-exchange"] == "später.tarry"
    sent = publish(direct, "events", "work", delay=300)
    start_tarry({"routes": [{"match": {"vhost": vhost, "exchange": "später"}, "inlet": True}]})
    assert_held(receive_one(direct, "work"), sent, 300)
