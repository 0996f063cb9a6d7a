"""tarry under a broker's limits on connections and channels. Release comes before all its other needs."""

import json
import time

import pytest

from support import held, wait_until
from support.amqp import HOUR_MS, declare_queue, depth, publish, receive, receive_one, refused
from support.broker import GUEST, User
from support.lines import fill, line


def own_connections(relay):
    return sum(link.open and (b"tarry release" in link.sent or b"tarry rights" in link.sent) for link in relay.links)


@pytest.mark.parametrize("limit", [1, 2])
def test_what_is_confirmed_is_released_under_a_connection_limit(start_tarry, start_relay, broker, make_user, direct,
                                                                open_channel, limit):
    declare_queue(direct)
    account = make_user()
    if limit == 2:
        broker.permit(account, "/")  # so an idle connection there takes the other place
    broker.api("PUT", "user-limits", account.name, "max-connections", value=limit)
    relay = start_relay(broker, record=True)
    channel = open_channel(start_tarry(account=account, upstream=relay))
    publish(channel, "amq.fanout", "", delay=HOUR_MS)
    publish(channel, "", "q", b"first", 1)
    assert receive_one(direct).body == b"first"
    if limit == 1:
        with refused(406, "the broker is full"):
            publish(channel, "amq.direct", "", delay=1)
    else:
        wait_until(lambda: own_connections(relay) == 1, what="the idle connection's end")
        publish(channel, "amq.direct", "", delay=HOUR_MS)


def test_a_vhost_with_nothing_due_makes_way_for_one_that_has(start_tarry, broker, vhost, make_vhost, make_user, direct):
    account, others = make_user(), [make_vhost(), make_vhost()]
    for other in others:
        broker.permit(account, other)
    broker.api("PUT", "user-limits", account.name, "max-connections", value=2)
    tarry = start_tarry(account=account)
    tarry.cli("import", "-", input="".join(
        json.dumps({"vhost": other, "exchange": "", "routing_key": "q", "body": "", "due": "2035-01-01T00:00:00Z"})
        + "\n" for other in others))
    for other in others:
        tarry.wait_release_connected(other)
    tarry.cli("import", "-", input=json.dumps({"vhost": vhost, "exchange": "", "routing_key": declare_queue(direct),
                                               "body": "due", "due": "2020-01-01T00:00:00Z"}))
    assert receive_one(direct).body == b"due"


def test_a_client_can_publish_after_its_vhost_has_filled_up(start_tarry, start_relay, broker, vhost, make_user, direct,
                                                            open_channel):
    relay = start_relay(broker, record=True)
    tarry = start_tarry(account=make_user(), upstream=relay)
    publish(open_channel(tarry), "", declare_queue(direct), delay=HOUR_MS)
    tarry.restart()
    channel = open_channel(tarry)
    wait_until(lambda: own_connections(relay) == 2, what="tarry's own connections")
    broker.api("PUT", "vhost-limits", vhost, "max-connections", value=1)
    publish(channel, "", "q", b"admitted", 1)
    assert receive_one(direct).body == b"admitted"


def test_check_does_not_take_a_connection_limit_for_a_missing_right(make_tarry, broker, make_user):
    account = make_user()
    broker.permit(account, "/")
    broker.api("PUT", "user-limits", account.name, "max-connections", value=0)
    result = make_tarry(account=account).cli("check", "--upstream-too", check=False)
    assert result.returncode == 1
    output = result.stdout + result.stderr
    assert "connection limit" in output and "not in this vhost" not in output


@pytest.mark.parametrize("limit, exchanges, kind, most_repeats, most_late_s", [
    ("channel_max", 20, "classic", 0, 10),
    # What is unconfirmed when a user's limit is learnt is repeated, and so is what is on a channel that is closed.
    pytest.param("user", 60, "classic", 6 * 128 + 3 * 60, 1, marks=pytest.mark.long),
    pytest.param("channel_max", 14, "quorum", 14 * 128, 1, marks=pytest.mark.long),
])
def test_more_stuck_exchanges_than_channels_hold_up_no_other(start_broker, start_tarry, vhost, open_channel, limit,
                                                             exchanges, kind, most_repeats, most_late_s):
    broker = start_broker({"channel_max": 3} if limit == "channel_max" else {})
    account = User("limited", "secret")
    broker.add_user(account)
    broker.permit(account, vhost)
    if limit == "user":
        broker.api("PUT", "user-limits", account.name, "max-channels", value=6)
    tarry, direct = start_tarry(account=account, upstream=broker), open_channel(broker)
    declare_queue(direct)
    declare_queue(direct, "stuck", arguments={"x-queue-type": kind})
    tarry.cli("pause")
    for number in range(exchanges):
        direct.exchange_declare(f"e{number}", "fanout")
        direct.queue_bind("stuck", f"e{number}")
    fill(tarry, [line(vhost, 0, exchange=f"e{number}") for number in range(exchanges) for _ in range(150)])
    with broker.stuck(vhost, "stuck"):
        fill(tarry, [line(vhost, 1 + number / 100, body=str(time.time() + 1 + number / 100)) for number in range(300)])
        tarry.cli("resume")
        late_s = max(delivery.at - float(delivery.body) for delivery in receive(direct, count=300))
    held.wait_empty(tarry)
    wait_until(lambda: depth(direct, "stuck") >= exchanges * 150, what="all that was stuck")
    repeats = depth(direct, "stuck") - exchanges * 150
    print(f"the healthy exchange was {late_s:.3f} s late at worst, and {repeats} messages were repeated")
    assert late_s < most_late_s and repeats <= most_repeats


@pytest.mark.long
def test_a_stuck_queue_gets_no_more_copies_once_a_channel_limit_is_known(start_broker, start_tarry, vhost,
                                                                         open_channel):
    broker = start_broker()
    direct = open_channel(broker)
    declare_queue(direct, "stuck")
    broker.api("PUT", "user-limits", GUEST.name, "max-channels", value=12)
    tarry = start_tarry(upstream=broker)
    for number in range(40):
        direct.exchange_declare(f"e{number}", "fanout")
        declare_queue(direct, "stuck" if number < 6 else "q", f"e{number}")

    def release_at_once(numbers):
        fill(tarry, [line(vhost, 0, exchange=f"e{number}") for number in numbers for _ in range(10)])

    with broker.stuck(vhost, "stuck"):
        release_at_once(range(6, 40))
        tarry.wait_log("number of channels opened")
        held.wait_empty(tarry)
        release_at_once(range(6))
        time.sleep(35)  # with nothing stuck, tarry would try for more channels by now
        release_at_once(range(6, 40))
        tarry.wait_metric("pending_messages", 60)
    held.wait_empty(tarry)
    assert depth(direct, "stuck") == 60
