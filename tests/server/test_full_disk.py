"""Settlements that the journal cannot take. A standard call costs 0.003."""

import contextlib
import signal
import subprocess
import threading
from decimal import Decimal

import psutil
import pytest

from metering.ledger.tables import entries, open_requests
from tests.support.databases import postgresql_only
from tests.support.service import CHAT, needs_prlimit
from tests.support.sockets import wait_for
from tests.support.upstream import HANG
from tests.support.wire import DONE

STREAMS = 40
OWED = Decimal("0.12")


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def small_disk(tmp_path):
    mounting = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], capture_output=True)
    if mounting.returncode:
        pytest.skip("needs the right to mount a small file system")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def open_streams(server, upstream, **fields):
    """Gives a function that lets them finish."""
    upstream.sends([CHAT.delta(" word"), gate := threading.Event(), *CHAT.closing(usage=(1000, 100))])
    callers = [server.open(**fields) for _ in range(STREAMS)]
    for caller in callers:
        caller.read_words(1)

    def finish():
        gate.set()
        assert all(DONE in caller.read_to_end() for caller in callers)

    return finish


def forbid_writes_to_files(server):
    for worker in server.workers():
        worker.rlimit(psutil.RLIMIT_FSIZE, (1, worker.rlimit(psutil.RLIMIT_FSIZE)[1]))


def stored(server, table):
    with server.ledger.db.read() as connection:
        return connection.execute(table.select()).all()


def charged(server):
    return Decimal(sum(row.amount_nanos for row in stored(server, entries))) / 10**9


def restart(server):
    left = set(server.data_dir.glob("journal/worker_*"))
    server.start()
    wait_for(lambda: not any(folder.exists() for folder in left))


@contextlib.contextmanager
def log_through_a_pipe(server, workers):
    """Starts the server again with its output in a list, since a limit on the size of files would cut a log file."""
    server.stop()
    server.process = subprocess.Popen(
        server.process.args, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    )
    lines = []
    reader = threading.Thread(target=lambda: [lines.append(line) for line in server.process.stdout], daemon=True)
    reader.start()
    wait_for(lambda: len(list(server.data_dir.glob("journal/worker_*/*.jsonl"))) == workers and server.is_up(), 90)
    yield lines
    reader.join()
    server.process.stdout.close()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_disk_that_fills_under_the_journal_and_sqlite_loses_no_settlement(small_disk, launch, upstream, ending):
    server = launch(settings={"data_dir": str(small_disk / "data")})
    finish = open_streams(server, upstream)
    with (small_disk / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
        while True:
            filler.write(bytes(4096))
    finish()
    assert server.call().status_code == 503
    server.signal(ending)
    assert server.process.wait(60) == (0 if ending == signal.SIGTERM else -ending)
    (small_disk / "filler").unlink()
    if ending == signal.SIGKILL:
        restart(server)
    assert charged(server) == OWED


@needs_prlimit
@postgresql_only
def test_the_database_takes_settlements_and_progress_and_a_replay_undoes_neither(launch, upstream):
    server = launch()
    finish = open_streams(server, upstream)
    upstream.sends([CHAT.delta(" word"), gate := threading.Event(), *[CHAT.delta(" word")] * 6, HANG])
    lasting = server.open()
    lasting.read_words(1)
    forbid_writes_to_files(server)
    finish()
    wait_for(lambda: charged(server) == OWED)
    gate.set()
    wait_for(lambda: any('"output_tokens":7' in row.record for row in stored(server, open_requests)))
    server.kill()
    restart(server)
    billed = [(entry.kind, entry.outcome, entry.output_tokens) for entry in server.entries(STREAMS + 1)]
    assert billed == [("usage", "completed", 100)] * STREAMS + [("usage", "interrupted", 7)]


@needs_prlimit
@pytest.mark.parametrize(("workers", "ending"), [(1, signal.SIGTERM), (2, signal.SIGTERM), (1, signal.SIGKILL)])
def test_what_nothing_can_store_is_logged_and_can_be_imported_once(
    launch, upstream, cli_for, tmp_path, workers, ending
):
    server = launch(workers, {"log_format": "off"})
    with log_through_a_pipe(server, workers) as lines:
        finish = open_streams(server, upstream, prompt="confidential", user="Alice")
        forbid_writes_to_files(server)
        finish()
        if ending == signal.SIGKILL:
            wait_for(lambda: sum(b'"settlement":' in line for line in lines) == STREAMS)
        server.process.send_signal(ending)
        assert server.process.wait(60) == (1 if ending == signal.SIGTERM else -ending)
    log = b"".join(lines).decode()
    assert ("could take 40 of the settlements" in log) == (ending == signal.SIGTERM)
    assert not any(secret in log for secret in ("confidential", "Alice", server.key, "Traceback"))

    restart(server)
    assert charged(server) < OWED
    (path := tmp_path / "log").write_text(log)
    cli = cli_for(server.ledger)
    for entered in (STREAMS, 0):
        assert cli.json("settlements", "import", path) == {"found": STREAMS, "entered": entered, "unreadable_lines": []}
        assert charged(server) == OWED
    assert {entry.end_user for entry in server.entries(STREAMS, kind="replacement")} == {"Alice"}
    cli("verify")
