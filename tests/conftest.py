"""Fixtures that every part's tests share: a fresh ledger on each database, a clock that can be set, and TLS."""

import gc
import os
import shutil
import ssl
import tempfile
import time

import hypothesis
import msgspec
import pytest
import trustme

from metering.core.config import Config
from metering.core.times import parse_time
from metering.db import Database
from metering.db.migrate import migrate
from metering.pricing import catalogue_update
from metering.wiring.ledger import open_ledger
from tests.support.postgres import Cluster, find_binaries

pytest_plugins = ["tests.support.compiled_sql", "tests.support.shells", "tests.support.service"]

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """The SDKs that the tests import are many objects, which each full collection would walk."""
    gc.freeze()


def missing(reason):
    """Skips a test whose program is not installed. CI installs them all, so there it fails."""
    (pytest.fail if os.environ.get("METERING_TEST_NO_SKIPS") else pytest.skip)(reason)


@pytest.fixture
def has_curl():
    if not shutil.which("curl"):
        missing("curl is not installed")


@pytest.fixture(scope="session")
def postgres():
    if not find_binaries():
        missing("PostgreSQL is not installed")
    cluster = Cluster()
    yield cluster
    cluster.remove()


def _migrated(url):
    db = Database(url)
    migrate(db)
    db.close()
    return url


@pytest.fixture(scope="session")
def _sqlite_template(tmp_path_factory):
    return _migrated(f"sqlite:///{tmp_path_factory.mktemp('template')}/metering.db").removeprefix("sqlite:///")


@pytest.fixture(scope="session")
def new_data_dir(tmp_path_factory, _sqlite_template):
    """Makes folders that hold an empty SQLite database. Copying one is far quicker than migrating."""

    def new():
        folder = tempfile.mkdtemp(prefix="data", dir=tmp_path_factory.getbasetemp())
        shutil.copy(_sqlite_template, f"{folder}/metering.db")
        return folder

    return new


@pytest.fixture(scope="session")
def _postgresql_template(postgres):
    return _migrated(postgres.create_database())


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """Which database a test runs on. `tests/support/databases.py` has the marks that choose one."""
    return request.param


@pytest.fixture
def new_ledger(request, database, tmp_path_factory):
    """Makes empty ledgers. Keywords are settings: `new_ledger(currency="JPY", timezone="Asia/Tokyo")`."""

    def new(**settings):
        if database == "sqlite":
            folder = request.getfixturevalue("new_data_dir")()
        else:
            folder = tmp_path_factory.mktemp("data")
            cluster = request.getfixturevalue("postgres")
            settings["database_url"] = cluster.create_database(request.getfixturevalue("_postgresql_template"))
            request.addfinalizer(lambda: cluster.drop_database(settings["database_url"]))
        ledger = open_ledger(msgspec.convert({"data_dir": str(folder), **settings}, Config))
        request.addfinalizer(ledger.db.close)
        return ledger

    return new


@pytest.fixture
def ledger(new_ledger):
    return new_ledger()


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's side of TLS, with a certificate for 127.0.0.1 that is trusted."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "cert")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture(autouse=True)
def _no_published_prices(monkeypatch):
    """A test that sends every form, empty too, must not reach the real site."""
    monkeypatch.setattr(catalogue_update, "DEFAULT_URL", "")


@pytest.fixture
def clock(monkeypatch):
    """`clock("2026-11-30T23:59:50Z")` sets this process's wall clock, which runs on from there."""
    real = time.time_ns

    def set_to(moment):
        offset = parse_time(moment, "clock") * 1_000_000 - real()
        monkeypatch.setattr(time, "time_ns", lambda: real() + offset)

    return set_to
