"""The part of scripts/run that comes after the build."""

import argparse
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pika

from example import show_delays
from throwaway import RabbitMQ, wait_until

TARRY = os.path.relpath(os.environ.get("TARRY_BIN", Path(__file__).parents[2] / "build/tarry"))


def read_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/run")
    parser.add_argument("--upstream", default=os.environ.get("TARRY_UPSTREAM"))
    parser.add_argument("--listen", default=os.environ.get("TARRY_LISTEN", "127.0.0.1:5673"))
    parser.add_argument("--http", default=os.environ.get("TARRY_HTTP", "127.0.0.1:9673"))
    parser.add_argument("--data-dir")
    return parser.parse_args()


def accepts(address: str) -> bool:
    url = urlsplit("//" + address)
    with contextlib.suppress(OSError), socket.create_connection((url.hostname, url.port or 0), timeout=1):
        return True
    return False


def start_throwaway(stack: contextlib.ExitStack, http: str) -> tuple[str, list[str]]:
    """Returns the broker's URL, and flags that keep any real store's messages away from it."""
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tarry-")))
    broker = RabbitMQ(directory / "rabbitmq")
    stack.callback(broker.close)
    print(f"Starting a throwaway RabbitMQ on 127.0.0.1:{broker.port}. It and the store go when you stop.", flush=True)
    broker.start()
    config = directory / "tarry.yaml"
    config.write_text(f'upstream: {broker.url}\nhttp: "{http}"\ndata_dir: "{directory}/data"\n')
    return broker.url, ["--config", str(config)]


def serve(flags: argparse.Namespace, stack: contextlib.ExitStack) -> int:
    for flag in "listen", "http":
        if accepts(address := getattr(flags, flag)):
            sys.exit(f"{address} is in use: stop what listens there, or give --{flag} another address")
    upstream, options = (flags.upstream, []) if flags.upstream else start_throwaway(stack, flags.http)
    if flags.data_dir:
        options += ["--data-dir", flags.data_dir]

    # The upstream goes by environment, where other users cannot read its password.
    tarry = subprocess.Popen([TARRY, "run", "--listen", flags.listen, "--http", flags.http, *options],
                             env={**os.environ, "TARRY_UPSTREAM": upstream}, start_new_session=True)
    stack.callback(tarry.wait)
    stack.callback(tarry.terminate)
    wait_until(lambda: tarry.poll() is not None or accepts(flags.listen), what="tarry to listen")
    if tarry.returncode is not None:
        return tarry.returncode

    login, at, _ = urlsplit(upstream.split(",")[0]).netloc.rpartition("@")
    print("\nA pika program publishes two messages through tarry:", flush=True)
    try:
        show_delays(f"amqp://{login}{at}{flags.listen}")
    except (pika.exceptions.AMQPError, TimeoutError) as error:
        sys.exit(f"The example failed: {error!r}")
    print(f"\ntarry is serving until Ctrl-C.\n"
          f"  Clients:   amqp://{flags.listen}{'' if flags.upstream else ', as guest with password guest'}\n"
          f"  Dashboard: http://{flags.http}/\n"
          f"  Status:    {' '.join([TARRY, 'status', '--http', flags.http, *options])}", flush=True)
    return tarry.wait()


if __name__ == "__main__":
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(stop, lambda *_: sys.exit(0))
    with contextlib.ExitStack() as resources:
        sys.exit(serve(read_flags(), resources))
