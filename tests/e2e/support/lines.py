"""Export lines made up by tests: the quick way to a store with many messages, or with odd ones."""

import itertools
import json
import time
from datetime import datetime, timezone

NUMBERS = itertools.count(time.time_ns())


def rfc3339(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def line(vhost, wait=3600, **fields):
    """A message that is due in `wait` seconds. A field NAME_base64 takes the place of NAME."""
    due_ms = int((time.time() + wait) * 1000)
    message = {"id": f"{next(NUMBERS):016x}{1:012x}{due_ms:012x}", "due": rfc3339(due_ms / 1000), "vhost": vhost,
               "exchange": "", "routing_key": "q", "properties_base64": "AAA=", "body": "", **fields}
    return json.dumps({name: value for name, value in message.items() if f"{name}_base64" not in message}) + "\n"


def parked(reason):
    """The fields of a parked message."""
    return {"parked": True, "failures": {"attempts": 9, "scheduled": rfc3339(time.time()), "last_error": reason}}


def fill(tarry, lines):
    tarry.cli("import", "-", input="".join(lines))
