import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from metering.accounts import get_customer
from metering.core.errors import Invalid
from metering.db import Database, Nanos
from metering.db.migrate import migrate
from metering.wiring.schema import metadata

CHECKOUT = Path(__file__).parents[2]

# Each process loads everything, says so, and waits for the word to start.
OPEN_ON_CUE = """
import alembic.command
from metering.core.config import load_config
from metering.wiring.ledger import open_ledger
print(flush=True)
input()
open_ledger(load_config())
"""


@pytest.fixture
def environment(request, database, tmp_path):
    """Names a database with nothing in it."""
    if database == "sqlite":
        url = f"sqlite:///{tmp_path}/metering.db"
    else:
        url = request.getfixturevalue("postgres").create_database()
    return {**os.environ, "METERING_DATA_DIR": str(tmp_path), "METERING_DATABASE_URL": url}


# SQLAlchemy cannot read an index on an expression back from SQLite. PostgreSQL's is compared.
pytestmark = pytest.mark.filterwarnings("ignore:.*expression-based index")


def assert_current(environment):
    def types_differ(context, stored, declared, stored_type, declared_type):
        if isinstance(declared_type, Nanos):
            return stored_type.compile(context.dialect) != declared_type.compile(context.dialect)
        return None

    with contextlib.closing(Database(environment["METERING_DATABASE_URL"])) as db, db.read() as connection:
        context = MigrationContext.configure(connection, opts={"compare_type": types_differ})
        assert compare_metadata(context, metadata) == []
        assert get_customer(connection, "default").name == "Default"


def test_alembic_makes_exactly_the_declared_schema_from_the_checkout(environment):
    subprocess.run([sys.executable, "-m", "alembic", "upgrade", "head"], cwd=CHECKOUT, env=environment, check=True)
    assert_current(environment)


def test_several_processes_may_open_a_new_database_at_once(environment, tmp_path):
    with contextlib.ExitStack() as stack:
        options = {"cwd": tmp_path, "env": environment, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        replicas = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", OPEN_ON_CUE], bufsize=0, **options))
            for _ in range(3)
        ]
        for replica in replicas:
            replica.stdout.readline()
        for replica in replicas:
            replica.stdin.write(b"\n")
        assert [replica.wait() for replica in replicas] == [0, 0, 0]
    assert_current(environment)


def test_a_database_from_a_newer_release_is_left_alone(ledger):
    with ledger.db.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Invalid, match="newer release"):
        migrate(ledger.db)
