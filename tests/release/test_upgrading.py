"""What may and may not be done to the release's database while its server still runs."""

import contextlib
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.release.installation import Installation
from tests.support.databases import sqlite_only
from tests.support.upstream import Upstream

RELEASED_SCHEMA = "0008"


@pytest.fixture
def site(request, database, tmp_path):
    url = request.getfixturevalue("postgres").create_database() if database == "postgresql" else None
    with contextlib.closing(Upstream()) as upstream:
        yield Installation(tmp_path, upstream, url).restore()


def schema_of(connecting):
    with connecting as connection:
        return connection.execute("SELECT version_num FROM alembic_version").fetchone()[0]


def renew_leases(site):
    with site.connect() as connection:
        connection.execute(f"UPDATE workers SET host = 'old-host', lease_until_ms = {time.time_ns() // 10**6 + 60_000}")
        connection.commit()


def test_a_database_is_migrated_only_once_the_earlier_server_has_stopped(site):
    stopped = threading.Event()

    def serve():
        while not stopped.wait(0.05):
            renew_leases(site)

    renew_leases(site)
    with ThreadPoolExecutor(1) as threads:
        serving = threads.submit(serve)
        try:
            with pytest.raises(
                AssertionError, match="A server of an earlier release is using this database, on old-host"
            ):
                site.run("keys", "list")
        finally:
            stopped.set()
        serving.result()
    assert schema_of(site.connect()) == RELEASED_SCHEMA
    # As after a kill, the lease is still there, and has not expired.
    site.run("keys", "list")
    assert schema_of(site.connect()) > RELEASED_SCHEMA


@sqlite_only
def test_a_backup_migrates_nothing(site, tmp_path):
    site.run("db", "backup", "before.db")
    assert schema_of(site.connect()) == RELEASED_SCHEMA
    assert schema_of(contextlib.closing(sqlite3.connect(tmp_path / "before.db"))) == RELEASED_SCHEMA
