"""A tarry in front of a broker, and load on either."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from throwaway import free_port, spawn
from throwaway_postgres import program

BUILD = Path(__file__).parents[2] / "build"
FAR = {"min_ms": 3_600_000, "max_ms": 86_400_000}
STEADY = {"count": 50_000, "rate": 5000, "min_ms": 500, "max_ms": 3000}
EMPTY_SCHEMA = "SET client_min_messages = error; DROP SCHEMA IF EXISTS bench CASCADE; CREATE SCHEMA bench; CHECKPOINT"


class Rig:
    def __init__(self, directory, broker_url, vhost, postgres, scale):
        self.directory, self.broker, self.vhost = directory, broker_url, vhost
        self.postgres, self.scale = postgres, scale
        self.port, self.http_port = free_port(), free_port()
        self.login = urlsplit(broker_url).netloc.rpartition("@")[0] or "guest:guest"
        self.tarry = f"amqp://{self.login}@127.0.0.1:{self.port}"
        self.data = directory / "data"
        self.config = directory / "tarry.yaml"
        self.process = None

    @contextlib.contextmanager
    def fresh(self, settings=""):
        """A tarry with an empty store."""
        self.config.write_text(f"listen: 127.0.0.1:{self.port}\nhttp: 127.0.0.1:{self.http_port}\n"
                               f"data_dir: {self.data}\n{settings}\n")
        if self.postgres:
            self.store = self.postgres.url + "?options=-csearch_path%3Dbench"
            subprocess.run([program("psql"), "--quiet", self.postgres.url, "-c", EMPTY_SCHEMA], check=True)
        self.start()
        try:
            yield
        finally:
            self.kill()
            shutil.rmtree(self.data)
            os.sync()  # so that freeing the blocks does not slow the next run

    def start(self):
        """Returns the seconds until it is ready."""
        started = time.monotonic()
        secrets = {"TARRY_UPSTREAM": self.broker, **({"TARRY_STORE": self.store} if self.postgres else {})}
        log = self.directory / "tarry.log"
        self.process = spawn([BUILD / "tarry", "run", "--config", self.config], log, {**os.environ, **secrets})
        while time.monotonic() - started < 60 and self.process.poll() is None:
            with contextlib.suppress(OSError):
                self.get("/readyz")
                return time.monotonic() - started
            time.sleep(0.005)
        raise RuntimeError("tarry did not get ready:\n" + log.read_text()[-2000:])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, path):
        headers = {"Authorization": "Bearer " + (self.data / "api-token").read_text().strip()}
        request = urllib.request.Request(f"http://127.0.0.1:{self.http_port}{path}", None, headers)
        with urllib.request.urlopen(request) as answer:
            return answer.read().decode()

    def metric(self, name):
        return sum(map(float, re.findall(rf"^tarry_{name}(?:\{{.*\}})? (\S+)$", self.get("/metrics"), re.M)))

    def command(self, verb, *arguments):
        return [BUILD / "tarry", verb, "--config", self.config, *arguments]

    def cli(self, *arguments):
        return subprocess.run(self.command(*arguments), check=True, text=True, stdout=subprocess.PIPE).stdout

    def memory_mib(self, kind="VmHWM"):
        return int(re.search(kind + r":\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def disk_mb(self):
        return self.metric("store_bytes") / 1e6

    def begin(self, to, consume=None, **options):
        """Starts the load generator. `options` are its flags."""
        options = {"name": f"tarry-bench-{uuid.uuid4().hex[:8]}", "vhost": self.vhost, "limit_s": 900, **options,
                   "count": round(options.get("count", 100_000) * self.scale)}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        return subprocess.Popen([BUILD / "tarry_load", "--publish-to", to, *flags,
                                 *(["--consume-from", consume] if consume else [])], stdout=subprocess.PIPE)

    def load(self, to, consume=None, **options):
        return finish(self.begin(to, consume, **options))

    def hold(self, **options):
        """Publishes through tarry what will not fall due."""
        return self.load(self.tarry, **{**FAR, **options})

    def through(self, **options):
        """Publishes through tarry, and consumes from the broker."""
        return self.load(self.tarry, self.broker, **options)

    def direct(self, **options):
        return self.load(self.broker, self.broker, **{"via": "plain", **options})


def finish(load):
    output = load.communicate()[0]
    if load.returncode:
        raise RuntimeError(f"a message was lost, nacked, early or repeated, or the run timed out: {output.decode()}")
    return json.loads(output)
