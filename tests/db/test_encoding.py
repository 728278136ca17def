import subprocess
import sys

import pytest
from msgspec.structs import replace

from metering.accounts.customers import Customer, create_customer, get_customer
from metering.core.config import Config
from metering.ledger.posting import Ledger
from metering.wiring.ledger import open_ledger
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.postgres import find_binaries


@pytest.fixture(params=["SQL_ASCII", "LATIN1"])
def unfit(request, postgres):
    """The URL of a database that cannot hold all text, and what is said of it."""
    postgres.execute(f"CREATE DATABASE unfit TEMPLATE template0 ENCODING '{request.param}'")
    yield postgres.url("unfit"), f'"unfit" has the encoding {request.param}, and metering needs UTF8'
    postgres.drop_database(postgres.url("unfit"))


@sqlite_only
def test_commands_and_the_server_name_an_unfit_encoding_and_the_way_out(unfit, ledger, cli, cli_for):
    url, cause = unfit
    on_unfit = cli_for(Ledger(replace(ledger.config, database_url=url), ledger.db, ledger.projections))
    said = [on_unfit(*command, code=1).err for command in (["keys", "list"], ["verify"])]
    said.append(cli("db", "copy", url, code=1).err)
    command = [sys.executable, "-m", "metering", "serve", "--port", "0", "--config", on_unfit.config_path]
    served = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert served.returncode == 1
    for text in (*said, served.stdout + served.stderr):
        assert cause in text and "createdb --encoding=UTF8" in text and "Traceback" not in text


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_the_clients_own_encoding_changes_no_text(postgres, tmp_path, monkeypatch, encoding):
    url = postgres.create_database()
    monkeypatch.setenv("PGCLIENTENCODING", encoding)
    db = open_ledger(Config(data_dir=str(tmp_path), database_url=url)).db
    write(db, create_customer, Customer(id="a", name="Łódź 東京"))
    with db.read() as connection:
        assert get_customer(connection, "a").name == "Łódź 東京"
    db.close()


def test_a_ledger_that_is_already_in_another_encoding_still_opens(postgres, tmp_path):
    postgres.execute("CREATE DATABASE kept TEMPLATE template0 ENCODING 'LATIN1'")
    source, kept = postgres.create_database(), postgres.url("kept")
    db = open_ledger(Config(data_dir=str(tmp_path), database_url=source)).db
    write(db, create_customer, Customer(id="a", name="Müller"))
    db.close()
    dump = subprocess.check_output([find_binaries() / "pg_dump", source])
    subprocess.run([find_binaries() / "psql", "-q", kept], input=dump, check=True, stdout=subprocess.DEVNULL)
    db = open_ledger(Config(data_dir=str(tmp_path), database_url=kept)).db
    with db.read() as connection:
        assert get_customer(connection, "a").name == "Müller"
    db.close()
    postgres.drop_database(kept)
