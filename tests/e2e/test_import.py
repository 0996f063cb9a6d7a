"""Importing lines that a person or a script wrote."""

import json
import time

from support import amqp
from support.lines import line, rfc3339

NEXT_YEAR = rfc3339(time.time() + 365 * 86400)


def written(vhost, **fields):
    return json.dumps({"due": NEXT_YEAR, "vhost": vhost, "exchange": "", "routing_key": "q", "body": "", **fields},
                      ensure_ascii=False) + "\n"


def counts(tarry, lines, *flags):
    answer = json.loads(tarry.cli("import", "-", "--json", *flags, input="".join(lines), check=False).stdout)
    return answer["imported"], answer["already_stored"], answer["refused"]


def test_a_written_line_is_released_as_a_publish_is(tarry, channel, vhost):
    amqp.declare_queue(channel, "q", amqp.declare_delayed(channel))
    sent = time.time()
    assert counts(tarry, [written(vhost, due="500ms", exchange="delayed", body="héllo",
                                  headers={"x-delay": 60_000, "x-delay-key": "k", "to": ["a", 1]},
                                  properties={"content_type": "text/plain", "message_id": 7})]) == (1, 0, 0)
    delivery = amqp.receive_one(channel)
    amqp.assert_held(delivery, sent, 500)
    assert delivery.headers == {"x-delay": -60_000, "to": ["a", 1], "x-delay-id": delivery.headers["x-delay-id"]}
    properties = delivery.properties
    assert (delivery.body.decode(), properties.content_type, properties.message_id, properties.delivery_mode) == (
        "héllo", "text/plain", "7", 2)

    amqp.publish(channel, "", "q", b"forward", headers={**delivery.headers, "x-delay": 60_000})
    assert amqp.receive_one(channel).body == b"forward"


def test_a_written_line_takes_its_route_and_an_exported_one_does_not(start_tarry, vhost):
    tarry = start_tarry({"routes": [{"name": "mine", "match": {"exchange": ""}, "unroutable": "drop"}]})
    assert counts(tarry, [line(vhost), written(None, headers={"x-delay-key": 7})]) == (2, 0, 0)
    exported, by_hand = map(json.loads, tarry.cli("export").stdout.splitlines())
    assert "route" not in exported and "policy" not in exported
    assert (by_hand["vhost"], by_hand["key"], by_hand["route"]) == ("/", "7", "mine")
    assert by_hand["policy"]["unroutable"] == "drop"


def test_a_written_line_that_no_route_matches_takes_the_top_level_defaults(start_tarry, vhost):
    tarry = start_tarry({"nacked": "park"})
    assert counts(tarry, [written(vhost)]) == (1, 0, 0)
    assert json.loads(tarry.cli("export").stdout)["policy"]["nacked"] == "park"


def test_equal_lines_are_all_stored_in_order_and_only_once(tarry, vhost):
    bodies = [str(n % 3).ljust(1000) for n in range(2500)]  # more than one call takes
    lines = [written(vhost, body=body) for body in bodies]
    keyed = written(vhost, key="k", body="keyed")
    assert counts(tarry, [*lines[:1200], "not JSON\n", keyed]) == (1201, 0, 1)
    assert counts(tarry, ["\n", keyed, *lines]) == (1300, 1201, 0)
    assert counts(tarry, [*reversed(lines), written(vhost, key="k", body="another")]) == (0, 2500, 1)
    stored = [json.loads(each)["body"] for each in tarry.cli("export").stdout.splitlines()]
    assert stored == [*bodies[:1200], "keyed", *bodies[1200:]]

    twins = written(vhost, body="by the API") * 2
    assert [tarry.api("import", "POST", twins).json()["imported"] for _ in range(2)] == [2, 0]


def test_a_dry_run_foretells_an_import_and_stores_nothing(tarry, vhost):
    tarry.cli("pause")
    old = [line(vhost), written(vhost), written(vhost, key="old")]
    assert counts(tarry, old) == (3, 0, 0)
    new = line(vhost, wait=-60)
    lines = [*old, new, new, written(vhost), written(vhost, key="old", body="other"), written(vhost, due="tomorrow"),
             *[written(vhost, key="new", body=body) for body in "aab"]]
    before = tarry.cli("export").stdout
    result = tarry.cli("import", "-", "--dry-run", input="".join(lines), check=False)
    assert result.returncode == 1 and tarry.cli("export").stdout == before
    assert result.stdout == ("would import 3 messages, 5 already stored\n"
                             "1 message would be released at once: already due\n")
    real = tarry.cli("import", "-", input="".join(lines), check=False)
    assert real.stdout == "imported 3 messages, 5 already stored\n"
    assert real.stderr.splitlines()[:-1] == result.stderr.splitlines()[:-1] and "line 8: due is not" in real.stderr


def test_a_file_is_the_same_however_it_was_saved(tarry, vhost, tmp_path):
    # At one of the two offsets, a read of the file ends inside a character.
    text = "".join(written(vhost, body=start + "😀" * 300_000) for start in ("", "é")) + written(vhost)
    assert counts(tarry, [text]) == (3, 0, 0)
    file = tmp_path / "saved.jsonl"
    for encoding in "utf-8", "utf-16-le", "utf-16-be":
        for start in "\ufeff", "\ufeff ":
            file.write_bytes((start + text.replace("\n", " \r\n\r\n").rstrip()).encode(encoding))
            assert tarry.cli("import", file).stdout == "imported 0 messages, 3 already stored\n"
    for content, cause in [(written(vhost, body="é").encode("cp1252"), "line 1: it is not UTF-8"),
                           (written(vhost).encode("utf-16")[:-1], "starts as UTF-16"),
                           (b"[" + written(vhost).strip().encode() + b"]", "jq -c")]:
        file.write_bytes(content)
        result = tarry.cli("import", file, check=False)
        assert result.returncode == 1 and cause in result.stderr
