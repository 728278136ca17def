"""An admin's revocation after a key has dropped heavy reports: `python -m benchmarks.dropped_reports`."""

import argparse
import contextlib
import socket
import time
from pathlib import Path

from benchmarks import gateways, history
from metering.config import Config
from metering.ledger.books import open_ledger
from tests.support.postgres import Cluster
from tests.support.service import Process

# No rollup has both a model and a tag, so this reads the entries.
HEAVY = "/api/v1/usage?group_by=model,tag:team,end_user&bucket=hour&tz=Asia/Kathmandu"
_RUNNING_S = 0.5


def revocation_s(reports=100, entries=300_000, database_url=None, drop=True):
    """A key starts `reports` and drops them. Gives the seconds that revoking it then takes.

    It runs a server of its own, on SQLite or on the empty database of `database_url`.
    """
    with contextlib.ExitStack() as stack:
        folder = gateways.temporary_folder(stack)
        ledger = open_ledger(Config(data_dir=str(folder), database_url=database_url, log_format="off"))
        stack.callback(ledger.db.close)
        history.load(ledger, entries)
        server = Process(ledger, Path(folder), stack)
        secret = server.api.made("/keys/key_0/rotate")["secret"]
        with contextlib.ExitStack() as callers:
            for _ in range(reports):
                caller = callers.enter_context(socket.create_connection(("127.0.0.1", server.port)))
                caller.sendall(f"GET {HEAVY} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {secret}\r\n\r\n".encode())
            time.sleep(_RUNNING_S)
            if drop:
                callers.close()
            began = time.monotonic()
            server.api.delete("/keys/key_0", timeout=600).raise_for_status()
            took_s = time.monotonic() - began
        assert "Traceback" not in server.log
        return took_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=100)
    parser.add_argument("--entries", type=int, default=300_000)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--keep", action="store_true", help="the key waits for its reports")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        url = None
        if options.database == "postgresql":
            cluster = Cluster()
            stack.callback(cluster.remove)
            url = cluster.create_database()
        took_s = revocation_s(options.reports, options.entries, url, drop=not options.keep)
    print(f"Revoking a key that started {options.reports:,} reports on {options.entries:,} entries: {took_s:.3f} s")


if __name__ == "__main__":
    main()
