"""A PostgreSQL that listens on loopback, keeps its files in a temporary directory and dies with its starter.

As a program, it prints such a server's URL and keeps it running until its standard output is closed.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path

from throwaway import free_port, spawn, wait_until

# PostgreSQL refuses to run as root. A change of user forgets the parent-death signal, so it is set again.
UNPRIVILEGED = ["setpriv", *(["--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []),
                "--pdeathsig", "QUIT"]


def program(name: str) -> Path:
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if not found:
        raise FileNotFoundError(f"PostgreSQL's {name} is missing: install the package postgresql")
    return found[-1]


class PostgreSQL:
    """`settings` are lines of postgresql.conf. Given a `primary`, this is its standby."""

    def __init__(self, settings: Mapping[str, object] | None = None, primary: "PostgreSQL | None" = None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="tarry-postgres-"))
        self.port = free_port()
        self.password: str = primary.password if primary else uuid.uuid4().hex
        self.url = f"postgresql://tarry:{self.password}@127.0.0.1:{self.port}/postgres"
        self.log_file = self.directory / "postgres.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._data = self.directory / "data"

        (self.directory / "password").write_text(self.password)
        if os.geteuid() == 0:
            shutil.chown(self.directory, "nobody")
        if primary:
            self._run("pg_basebackup", "--dbname", primary.url, "--checkpoint=fast", "--write-recovery-conf")
        else:
            self._run("initdb", "--username=tarry", "--pwfile=password", "--auth=scram-sha-256", "--no-locale",
                      "--encoding=UTF8")
        lines = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", **(settings or {})}
        with (self._data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in lines.items())

    def _run(self, name: str, *arguments: str) -> None:
        subprocess.run([*UNPRIVILEGED, program(name), "--pgdata", self._data, "--no-sync", *arguments],
                       cwd=self.directory, check=True, stdout=subprocess.DEVNULL)

    def start(self) -> "PostgreSQL":
        process = self.process = spawn([*UNPRIVILEGED, program("postgres"), "-D", self._data], self.log_file)

        def ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"PostgreSQL did not start:\n{self.log_file.read_text(errors='replace')[-3000:]}")
            return subprocess.run([program("pg_isready"), "--quiet", "--dbname", self.url]).returncode == 0
        wait_until(ready, 120, "PostgreSQL to start")
        return self

    def crash(self) -> None:
        """Ends every process of the server at once, with nothing more written."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait(60)

    def close(self) -> None:
        self.crash()
        shutil.rmtree(self.directory)


def main() -> None:
    server = PostgreSQL()
    try:
        print(server.start().url, flush=True)
        hang_up = select.poll()
        hang_up.register(sys.stdout, 0)
        hang_up.poll()
    finally:
        server.close()


if __name__ == "__main__":
    main()
