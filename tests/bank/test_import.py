"""Importing a bank's file into a ledger, from the command line and the API."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from metering.operations.bank_import import BankFile, import_payments
from metering.receivables.store import account_of
from tests.support.bank import STATEMENT, paid
from tests.support.changes import run
from tests.support.databases import sqlite_only

BOTH = [("acme", "INV-000001", 1250.5, "2025-12-01"), ("globex", "INV-000002", 30, "2025-12-02")]


@pytest.fixture
def imports(office, cli_for, tmp_path):
    def command(text, *options, encoding="utf-8", code=0):
        (tmp_path / "bank.csv").write_text(text, encoding)
        return command.cli("payments", "import", tmp_path / "bank.csv", *options, code=code)

    command.cli = cli_for(office.ledger)
    return command


def test_a_file_with_a_title_semicolons_decimal_commas_and_two_columns_imports_once(office, imports):
    first = imports(STATEMENT)
    assert "Recorded 1280.50 EUR from 2 rows." in first.out
    assert "Skipped 3 lines above the header." in first.out
    assert "Row 8, unmatched: 2025-12-02, 12.34 EUR, Initech" in first.out
    assert paid(office.ledger) == BOTH
    with office.ledger.db.read() as connection:
        assert account_of(connection, "acme").invoice("INV-000001").standing == "paid"
        assert account_of(connection, "globex").invoice("INV-000002").due_nanos == 40 * 10**9

    assert "Recorded 0.00 EUR from 0 rows. Other rows: 2 known" in imports(STATEMENT).out
    assert "2 known" in imports(STATEMENT, "--encoding", "windows-1252", encoding="cp1252").out
    assert paid(office.ledger) == BOTH


@sqlite_only
def test_a_preview_and_a_dry_run_record_nothing(office, imports):
    assert 'Records 1,280.50 EUR from 2 rows, for "acme", "globex".' in imports(STATEMENT, "--preview").out
    assert "Pays INV-000002." in imports(STATEMENT, "--dry-run").out
    assert paid(office.ledger) == []


@sqlite_only
def test_refused_rows_stop_the_file_until_they_are_skipped(office, imports):
    text = STATEMENT + "02.12.2025;X;INV-000002;;5,00 USD\n01/02/2025;X;INV-000002;;5,00\n"
    refusal = imports(text, code=1).err
    assert "bank.csv, row 10: It is in USD, and the ledger is in EUR." in refusal
    assert 'bank.csv, row 11: Column "Buchungstag": "01/02/2025" could be' in refusal
    assert paid(office.ledger) == []
    assert "Refused, and not recorded: rows 10, 11." in imports(text, "--skip-refused").err
    assert paid(office.ledger) == BOTH


@sqlite_only
def test_the_printed_command_records_an_unmatched_row_so_that_it_is_known(office, imports):
    (line,) = (line for line in imports(STATEMENT).out.splitlines() if "To record it" in line)
    imports.cli(*shlex.split(line.partition("metering ")[2].replace("CUSTOMER", "globex")))
    again = imports(STATEMENT)
    assert "3 known" in again.out and again.err == ""
    assert paid(office.ledger) == [*BOTH, ("globex", None, 12.34, "2025-12-02")]


@sqlite_only
def test_the_api_doubles_no_payment_that_was_recorded_by_hand_or_reversed(office, api_for):
    api = api_for(office.ledger)
    api.made("/payments", id="p", customer_id="acme", amount="1250.50", received_on="2025-12-01", invoice="INV-000001")
    first = api.made("/payments/import", text=STATEMENT)
    assert [(row["row"], row["result"]) for row in first["rows"]] == [
        *((5, "duplicate"), (7, "new"), (8, "unmatched"), (9, "skipped"))
    ]
    assert first["rows"][0]["payment_ids"] == ["p"] and len(first["warnings"]) == 2
    api.made(f"/payments/{first['rows'][1]['id']}/reverse", reason="Chargeback")
    second = api.made("/payments/import", text=STATEMENT)
    assert (second["recorded"], second["rows"][1]["result"]) == (0, "known")
    assert "was reversed" in second["rows"][1]["note"]
    assert paid(office.ledger) == BOTH
    refused = api.post("/payments/import", json={"text": STATEMENT + "03.12.2025;;INV-000001 INV-000002;;1,00"})
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "rows_refused")


def test_imports_at_the_same_time_record_each_row_once(office):
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: run(office.ledger, import_payments, BankFile(text=STATEMENT)), range(4)))
    assert sorted(each.result.recorded for each in outcomes) == [0, 0, 0, 2]
    assert paid(office.ledger) == BOTH


@sqlite_only
def test_a_transfer_whose_date_moves_between_exports_is_known_by_its_transaction_id(office, imports):
    header = "Date,Reference,Amount,Transaction ID\n"
    imports(f"{header}2025-12-01,INV-000001,40.00,T1")
    assert "Row 2, duplicate" in imports(f"{header}2025-12-02,INV-000001,40.00,T1\n2025-12-02,INV-000001,40.00,T2").out
    assert [day for *_, day in paid(office.ledger)] == ["2025-12-01", "2025-12-02"]


@sqlite_only
def test_a_year_that_looks_mistyped_is_warned_of(imports):
    assert "row 2, on 2015-12-01. Check the year" in imports("Date,Reference,Amount\n2015-12-01,INV-000001,40").err
