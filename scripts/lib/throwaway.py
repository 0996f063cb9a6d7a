"""A RabbitMQ that listens on loopback, keeps its files in one directory and dies with the process that started it.

As a program, it runs a command with such a broker's address in AMQP_URL:  throwaway.py COMMAND [ARGUMENT...]
TARRY_TEST_RABBITMQ names a conda prefix to take RabbitMQ from, in place of Debian's package.
"""

import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

NO_BUSY_WAIT = "+sbwt none +sbwtdcpu none +sbwtdio none"

_port_claims: list[socket.socket] = []
# The kernel sends a parent-death signal when the parent thread ends, so all children come from one that stays.
_parent_thread = ThreadPoolExecutor(1)


def free_port() -> int:
    """A port that no outgoing connection and no other caller will take, even while its server is down."""
    for port in random.SystemRandom().sample(range(10_000, 32_768), 1000):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0tarry-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
            continue
        _port_claims.append(claim)
        return port
    raise OSError("found no free port")


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition: Callable[[], T], timeout: float = 30, what: str = "a condition") -> T:
    """Polls until `condition` gives a true value, and returns it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.05)
    return value


def spawn(command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
    """Starts a process that cannot outlive this one, with its output appended to `log`."""
    def start() -> subprocess.Popen[bytes]:
        with log.open("ab") as output:
            return subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command], env=env, cwd=log.parent,
                                    stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    return _parent_thread.submit(start).result()


class RabbitMQ:
    """`settings` are lines of rabbitmq.conf. Nodes with one `epmd_port` can form a cluster; the first runs epmd."""

    def __init__(self, directory: Path, settings: Mapping[str, object] | None = None, plugins: Sequence[str] = (),
                 epmd_port: int | None = None, erl_args: str = NO_BUSY_WAIT) -> None:
        self.directory = directory
        self.port = free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}"
        self.node = f"rabbit{self.port}@localhost"
        self.epmd_port = epmd_port or free_port()
        self.log_file = directory / "rabbitmq.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._epmd: subprocess.Popen[bytes] | None = None

        prefix = os.environ.get("TARRY_TEST_RABBITMQ")
        # Not the wrappers on the PATH: they switch to the system's user and directories.
        self._programs = Path(prefix).resolve() / "lib/rabbitmq/sbin" if prefix else Path("/usr/lib/rabbitmq/bin")
        self.env = {
            "PATH": (f"{Path(prefix).resolve()}/bin:" if prefix else "") + os.defpath,
            "HOME": str(directory),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self.epmd_port),
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": os.devnull,
            "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(directory / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(directory / "data"),
            "RABBITMQ_LOG_BASE": str(directory),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": erl_args,
            "RABBITMQ_CTL_ERL_ARGS": erl_args,
            "RUNNING_UNDER_SYSTEMD": "true",  # makes the start script exec the VM, so that our child is the broker
        }
        lines: dict[str, object] = {"listeners.tcp.1": f"127.0.0.1:{self.port}",
                                    "distribution.listener.interface": "127.0.0.1", **(settings or {})}
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "rabbitmq.conf").write_text("".join(f"{name} = {value}\n" for name, value in lines.items()))
        (directory / "enabled_plugins").write_text(f"[{','.join(plugins)}].\n")

    def start(self, wait: bool = True) -> None:
        if not listening(self.epmd_port):
            self._epmd = spawn(["epmd"], self.log_file, self.env)
            wait_until(lambda: listening(self.epmd_port), what="epmd")
        self.process = spawn([self._programs / "rabbitmq-server"], self.log_file, self.env)
        if wait:
            self.wait_ready()

    def wait_ready(self) -> None:
        def ready() -> bool:
            if not self.process or self.process.poll() is not None:
                raise RuntimeError(f"RabbitMQ did not start:\n{self.log_file.read_text(errors='replace')[-3000:]}")
            return listening(self.port)
        wait_until(ready, 180, "RabbitMQ to start")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait(120)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def ctl(self, *arguments: str, program: str = "rabbitmqctl") -> str:
        """Runs rabbitmqctl or one of its siblings, which takes about a second."""
        return subprocess.run([self._programs / program, "--quiet", *arguments], env=self.env, cwd=self.directory,
                              check=True, text=True, stdout=subprocess.PIPE).stdout

    def close(self) -> None:
        self.kill()
        if self._epmd:
            self._epmd.kill()
            self._epmd.wait()


def main(command: Sequence[str]) -> int:
    # Ctrl-C reaches the command too, and the broker should outlast it.
    signal.signal(signal.SIGINT, lambda *_: None)
    with tempfile.TemporaryDirectory(prefix="tarry-rabbitmq-") as directory:
        broker = RabbitMQ(Path(directory))
        try:
            broker.start()
            child = subprocess.Popen(command, env={**os.environ, "AMQP_URL": broker.url})
            signal.signal(signal.SIGTERM, lambda *_: child.terminate())
            return child.wait()
        finally:
            broker.close()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
