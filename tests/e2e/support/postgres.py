import contextlib
import os
import uuid
from pathlib import Path

import psycopg2
from throwaway_postgres import PostgreSQL


class Postgres(PostgreSQL):
    """A throwaway server. Each store on it is a schema."""

    def sql(self, statement):
        """The first value of the answer, if there is one."""
        with contextlib.closing(psycopg2.connect(self.url)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.fetchone()[0] if cursor.description and cursor.rowcount else None

    def new_schema(self):
        schema = f"s{uuid.uuid4().hex[:8]}"
        self.sql(f"CREATE SCHEMA {schema}")
        return schema

    def store_url(self, schema="public", via=None):
        """`via` lists the relays or servers to try, in place of this server."""
        hosts = ",".join(f"127.0.0.1:{host.port}" for host in via or [self])
        return f"postgresql://tarry:{self.password}@{hosts}/postgres?options=-csearch_path%3D{schema}"

    def signal_all(self, how):
        """Signals the server and, after it, each process that it has started."""
        pid = self.process.pid
        self.process.send_signal(how)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(child), how)
