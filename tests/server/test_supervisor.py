"""Several workers, of which some die or cannot start."""

import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa

from metering.ledger import leases
from tests.support.service import needs_prlimit
from tests.support.sockets import wait_for


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def server(launch):
    server = launch(2)
    wait_for(lambda: len(worker_ids(server)) == 2, 60)
    return server


def worker_ids(server):
    with server.ledger.db.read() as connection:
        return {worker.id for worker in leases.all_workers(connection)}


def set_schema(server, version):
    """No worker can start on a schema from a newer release. Gives the version that it had."""
    with server.ledger.db.write() as connection:
        before = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        connection.execute(sa.text("UPDATE alembic_version SET version_num = :version"), {"version": version})
    return before


def is_replaced(server, before):
    return len(now := worker_ids(server)) == 2 and len(now - before) == 1


def test_a_replacement_that_cannot_start_is_tried_again_while_the_others_serve(server):
    before, version = worker_ids(server), set_schema(server, "9999")
    dying, surviving = server.workers()
    dying.kill()
    wait_for(lambda: server.process.poll() or server.log.count("could not start") == 2, 90)
    assert re.findall(r"next try is in (\d+) s", server.log) == ["1", "2"] and "from a newer release" in server.log
    assert server.call().is_success and surviving.is_running()
    set_schema(server, version)
    wait_for(lambda: is_replaced(server, before), 90)
    assert server.stop() == 0


@needs_prlimit
def test_a_supervisor_that_cannot_make_a_process_tries_again(server):
    before, supervisor = worker_ids(server), psutil.Process(server.process.pid)
    limit = supervisor.rlimit(psutil.RLIMIT_NOFILE)
    supervisor.rlimit(psutil.RLIMIT_NOFILE, (3, limit[1]))
    server.workers()[0].kill()
    wait_for(lambda: server.process.poll() or "Too many open files" in server.log)
    assert server.process.poll() is None
    supervisor.rlimit(psutil.RLIMIT_NOFILE, limit)
    wait_for(lambda: is_replaced(server, before), 90)


def test_a_server_none_of_whose_workers_can_start_exits_and_says_why(ledger, cli):
    Path(ledger.config.data_dir, "journal").touch()
    command = [sys.executable, "-m", "metering", "serve", "--config", cli.config_path, "--port", "0", "--workers", "2"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (ended.returncode, ended.stderr) == (1, "metering: A worker could not start. The log above says why.\n")
    assert "data_dir: cannot start a journal" in ended.stdout
