"""Exports and imports that are stopped halfway. A lock in PostgreSQL holds the command still until the signal comes."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys

import psycopg
import pytest

from metering.accounts.keys import NewKey, create_key
from metering.ledger.leases import renew_lease
from tests.support.changes import write
from tests.support.databases import postgresql_only
from tests.support.entries import book

pytestmark = postgresql_only


def stop(ledger, cli, blocking, number, *arguments):
    """Runs a command at a terminal until it waits for the statement `blocking`. Gives its code and what it showed."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "metering", "--config", cli.config_path, *arguments]
    with psycopg.connect(ledger.config.database) as blocker:
        blocker.execute(blocking)
        env = os.environ | {"TERM": "xterm", "COLUMNS": "300"}
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=theirs, env=env)
        os.close(theirs)
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        shown = b""
        while not blocker.execute(waiting).fetchone():  # The bar is drawn ten times a second.
            shown += os.read(ours, 65_536)
        process.send_signal(number)
        with contextlib.suppress(OSError):  # On Linux, that is how a terminal ends.
            while piece := os.read(ours, 65_536):
                shown += piece
        blocker.rollback()
    os.close(ours)
    assert b"Traceback" not in shown
    return process.wait(), re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode()).strip()


@pytest.mark.parametrize(("name", "number"), [("entries.parquet", signal.SIGINT), ("entries.csv", signal.SIGKILL)])
def test_an_export_that_is_stopped_leaves_the_earlier_file_and_can_be_run_again(ledger, cli, tmp_path, name, number):
    book(ledger, {})
    (folder := tmp_path / "exports").mkdir()
    (path := folder / name).write_bytes(b"earlier")
    code, shown = stop(ledger, cli, "LOCK TABLE entries", number, "export", name, "-o", path)
    assert f"Exporting {name}" in shown and path.read_bytes() == b"earlier"
    if number == signal.SIGINT:
        assert (code, list(folder.iterdir())) == (130, [path])
        assert shown.endswith(f"metering: Interrupted. {path} was not written. Run the command again.")
    cli("export", name, "-o", path)
    assert list(folder.iterdir()) == [path] and b"customer_id" in path.read_bytes()


def test_an_import_that_is_stopped_keeps_whole_batches_and_is_finished_by_running_it_again(ledger, cli, tmp_path):
    key, _ = write(ledger.db, create_key, NewKey(name="history"))
    with ledger.db.write() as connection:
        renew_lease(connection, "worker", 600, 0, 0)
    event = {"key_id": key.id, "model": "m", "started_at": "2026-03-14", "output_tokens": 7}
    (path := tmp_path / "events.jsonl").write_text("\n".join(json.dumps(event | {"id": str(n)}) for n in range(700)))
    (other,) = book(ledger, {})
    same_id = f"""
        INSERT INTO entries SELECT (jsonb_populate_record(e, '{{"id": 9999, "request_id": "evt:{key.id}:600"}}')).*
        FROM entries e WHERE id = {other.id}"""
    code, shown = stop(ledger, cli, same_id, signal.SIGTERM, "events", "import", path)
    assert code == 143 and "Importing events.jsonl" in shown
    assert shown.endswith("metering: Interrupted. Run the command again to enter the rest. Nothing is entered twice.")
    assert cli.json("events", "import", path) == {"accepted": 200, "duplicates": 500, "unpriced": 200}
    assert cli.json("usage", "--period", "2026-03")["total"]["output_tokens"] == 4_900
