"""Each suite yields the rows of its table: the workload, tarry's figure, and what it is measured against."""

import json
import statistics
import subprocess
import time

from rig import FAR, STEADY, finish
from throwaway import free_port

MILLION = 1_000_000


def rate(name, value, base, of="D"):
    return name, f"{value:,.0f}/s", f"{value / base:.2f} {of}" + ("" if of == "D" else f" ({base:,.0f}/s)")


def late(name, result, beside=""):
    return name, "p50 {p50} ms, p99 {p99} ms".format(**result["late_ms"]), beside


def direct_rate(rig):
    rig.direct()
    return statistics.median(rig.direct(count=200_000)["deliver_per_s"] for _ in range(3))


def headline(rig):
    d = direct_rate(rig)
    yield "D: the bare broker, no delay", f"{d:,.0f}/s", ""
    ttl = rig.direct(via="ttl", **STEADY)
    yield late("Lateness of a TTL queue, nothing pending", ttl)
    yield rate("Accept by a TTL queue", rig.load(rig.broker, via="ttl", count=200_000, **FAR)["accept_per_s"], d)
    with rig.fresh():
        yield rate("Accept a million, mixed delays", rig.hold(count=MILLION)["accept_per_s"], d)
        steady = rig.through(**STEADY)
        yield late("Lateness at 5,000/s, a million pending", steady,
                   f"1/{ttl['late_ms']['p99'] / steady['late_ms']['p99']:.0f} of the TTL queue's p99")
        yield "Peak memory, disk", f"{rig.memory_mib():.0f} MiB, {rig.disk_mb():.0f} MB", ""
        rig.kill()
        yield "Ready after kill -9", f"{rig.start():.2f} s", ""
    with rig.fresh():
        yield rate("Accept a million, one delay", rig.hold(count=MILLION, max_ms=FAR["min_ms"])["accept_per_s"], d)
    with rig.fresh():
        yield rate("Accept one at a time", rig.hold(count=10_000, window=1)["accept_per_s"],
                   rig.load(rig.broker, via="plain", count=5000, window=1)["accept_per_s"], "x its synced confirm")
        yield rate("Flat out, end to end", rig.through(count=300_000, min_ms=1, max_ms=1000)["deliver_per_s"], d)
        yield rate("All due at once", rig.through(all_due_ms=5000)["deliver_per_s"], d)
        undelayed = rig.load(rig.tarry, rig.tarry, via="plain", count=300_000)
        yield rate("Undelayed, through tarry", undelayed["deliver_per_s"], d)


SHAPES = {
    "16 B bodies": {"size": 16, "count": 200_000},
    "4 kB bodies": {"size": 4000, "count": 60_000},
    "64 kB bodies": {"size": 64_000, "count": 8000, "window": 100},
    "1 MB bodies": {"size": MILLION, "count": 500, "window": 10},
    "1 connection, window 10": {"window": 10, "count": 30_000},
    "50 connections, window 10": {"connections": 50, "window": 10},
    "1,000 connections, window 1": {"connections": 1000, "window": 1},
    "Transactions of 1": {"transaction": 1, "count": 3000},
    "Transactions of 100": {"transaction": 100, "count": 50_000},
    "Quorum queue": {"queue": "quorum"},
    "1,000 exchanges": {"exchanges": 1000},
    "A topic key for each message": {"topic": True},
    "A declare before each publish": {"declare_each": True, "count": 20_000},
}


def shapes(rig):
    for name, shape in SHAPES.items():
        base = rig.direct(**shape)["deliver_per_s"]
        with rig.fresh():
            yield rate(name + ": accept", rig.hold(**shape)["accept_per_s"], base, "x direct")
            delivered = rig.through(min_ms=1, max_ms=100, **shape)["deliver_per_s"]
            yield rate(name + ": end to end", delivered, base, "x direct")
    yield from features(rig)
    with rig.fresh():
        idle = rig.begin(rig.tarry, connections=round(5000 * rig.scale), count=0, idle_s=3)
        finish(idle)
        yield "5,000 idle connections", f"{rig.memory_mib():.0f} MiB", ""


def features(rig):
    d = direct_rate(rig)
    cert, key, port = rig.directory / "cert.pem", rig.directory / "key.pem", free_port()
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=bench", "-addext",
                    "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key], check=True, capture_output=True)
    with rig.fresh(f"tls: {{listen: '127.0.0.1:{port}', cert: {cert}, key: {key}}}"):
        secure = f"amqps://{rig.login}@127.0.0.1:{port}"
        yield rate("TLS: accept", rig.load(secure, ca=cert, count=MILLION, **FAR)["accept_per_s"], d)
    with rig.fresh():
        keyed = {"count": MILLION, "name": "tarry-bench-keys"}
        yield rate("A million random keys: accept", rig.hold(keys="put", **keyed)["accept_per_s"], d)
        keyed["count"] //= 4
        yield rate("Then more keys", rig.hold(keys="put", seed=2, **keyed)["accept_per_s"], d)
        yield rate("Then replace", rig.hold(keys="put", seed=2, **keyed)["accept_per_s"], d)
        yield rate("Then cancel", rig.hold(keys="cancel", size=16, **keyed)["accept_per_s"], d)
        yield "Peak memory with keys", f"{rig.memory_mib():.0f} MiB", ""
    routes = "routes:\n" + "".join(f"  - {{match: {{routing_key: 'r{n}.*.#'}}, delay: 1h}}\n" for n in range(100))
    rates = {"": [], routes: []}
    for settings in [*rates] * 3:
        with rig.fresh(settings):
            rates[settings].append(rig.hold(count=MILLION)["accept_per_s"])
    yield rate("100 routes: accept", statistics.median(rates[routes]), statistics.median(rates[""]), "x none")


def inlet(rig):
    """Beside a quorum queue with a consumer, since an inlet is one."""
    quorum = rig.direct(queue="quorum")["deliver_per_s"]
    through = {"via": "inlet", "name": "tarry-bench-inlet"}
    with rig.fresh(f"routes: [{{match: {{vhost: '{rig.vhost}', exchange: tarry-bench-inlet.0}}, inlet: true}}]"):
        while rig.metric("inlet_down"):
            time.sleep(0.1)
        yield late("Lateness at 1,000/s", rig.direct(**{**STEADY, "count": 10_000, "rate": 1000}, **through))
        yield rate("End to end", rig.direct(min_ms=1, max_ms=100, **through)["deliver_per_s"], quorum, "x quorum")
        started = time.monotonic()
        count = round(200_000 * rig.scale)
        rig.load(rig.broker, count=200_000, **FAR, **through)
        while rig.metric("pending_messages") < count:
            time.sleep(0.05)
        yield rate("From the publisher into the store", count / (time.monotonic() - started), quorum, "x quorum")


def bystanders(rig, name, seconds):
    light = {"count": 500 * seconds, "rate": 500}
    loads = [rig.begin(rig.tarry, rig.broker, min_ms=100, max_ms=500, **light),
             rig.begin(rig.tarry, rig.tarry, via="plain", **light)]
    delayed, plain = map(finish, loads)
    yield late(name + ": lateness", delayed)
    yield late(name + ": delay of undelayed traffic", plain)


def crowded(rig):
    with rig.fresh():
        yield from bystanders(rig, "Alone", 5)
        flood = rig.begin(rig.tarry, count=4 * MILLION, **FAR)
        yield from bystanders(rig, "Beside a flood", 5)
        finish(flood)
    with rig.fresh():
        rig.cli("pause", "--exchange", "tarry-bench-drain.0")
        drain = rig.begin(rig.tarry, rig.broker, name="tarry-bench-drain", count=MILLION, min_ms=1, max_ms=10_000)
        while rig.metric("pending_messages") < round(MILLION * rig.scale):
            time.sleep(0.5)
        time.sleep(10)
        rig.cli("resume")
        started = time.monotonic()
        yield from bystanders(rig, "While a million drain", 5)
        drained = finish(drain)["received"] / (time.monotonic() - started)
        yield rate("The drain", drained, direct_rate(rig))


def requests_ms(rig):
    """How long each of the operators' requests takes, through HTTP and through the command line."""
    message = json.loads(rig.cli("list", "--json", "--exchange", "tarry-bench-keyed.0", "--limit", "1"))
    paths = {"scrape": "/metrics", "status": "/api/v1/status", "chart": "/api/v1/due", "page": "/api/v1/messages",
             "later page": "/api/v1/messages?due_after=12h", "key": "/api/v1/messages?key=" + message["key"],
             "id": "/api/v1/messages/" + message["id"]}
    calls = {name: lambda path=path: rig.get(path) for name, path in paths.items()}
    calls["tarry status"] = lambda: rig.cli("status")
    calls["tarry list"] = lambda: rig.cli("list", "--limit", "100")

    def once(call):
        started = time.monotonic()
        call()
        return (time.monotonic() - started) * 1000
    return {name: statistics.median(once(call) for _ in range(21)) for name, call in calls.items()}


def backlog(rig, points):
    with rig.fresh():
        rig.hold(count=1000 / rig.scale, keys="put", name="tarry-bench-keyed")
        pending, few = 0, requests_ms(rig)
        for goal in 1000, 100_000, MILLION, 10 * MILLION:
            accepted = rig.hold(count=goal - pending, seed=goal)["accept_per_s"]
            pending, steady = goal, rig.through(**STEADY)
            points.append((goal * rig.scale, steady["late_ms"]))
            yield late(f"{goal:,} pending", steady,
                       f"accepted at {accepted:,}/s; peak {rig.memory_mib():.0f} MiB; disk {rig.disk_mb():.0f} MB")
        rig.kill()
        yield "Ready after kill -9", f"{rig.start():.2f} s", ""
        for name, ms in requests_ms(rig).items():
            yield "Request: " + name, f"{ms:.1f} ms", f"{ms / few[name]:.1f} x that with a thousand pending"
        for chore in (["list", "--body-contains", "nothing has this"], ["export"], ["cancel", "--due-after", "30m"],
                      ["backup", rig.directory / "backup"]):
            running = subprocess.Popen(rig.command(*chore), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            steady = rig.through(**{**STEADY, "count": 25_000})
            if running.poll():
                raise RuntimeError(f"tarry {chore[0]} failed")
            yield late("Lateness during " + chore[0], steady, "" if running.poll() is None else "it ended first")
            running.terminate()
            running.wait()
        yield "Peak memory since the restart", f"{rig.memory_mib():.0f} MiB", ""


def churn(rig):
    """3.6 million messages are an hour at 1,000 a second."""
    with rig.fresh():
        loads = [rig.begin(rig.tarry, rig.broker, count=3_600_000, rate=20_000, min_ms=1000, max_ms=20_000),
                 rig.begin(rig.tarry, count=3600, rate=20, **FAR)]

        def state(name):
            pending = f"{rig.metric('pending_messages'):,.0f} pending"
            return name, f"{rig.disk_mb():.0f} MB on disk, {rig.memory_mib('VmRSS'):.0f} MiB", pending
        for step in range(1, 7):
            time.sleep(30 * rig.scale)
            yield state(f"After {step * 10} minutes' worth")
        yield late("Lateness", [*map(finish, loads)][0])
        time.sleep(10)
        yield state("10 s after the drain")
