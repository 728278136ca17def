"""The accounting journal of a ledger, as a program, a person and hledger read it."""

import re
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from metering.billing.closing import close_period
from metering.core.config import load_config
from metering.core.errors import Invalid
from metering.integrations.accounting_journal.export import journal_export
from metering.verify.accounting_journal import accounting_journal
from tests.conftest import missing
from tests.integrations.accounting.test_exports import fetch, table
from tests.support.billing import Office
from tests.support.databases import sqlite_only
from tests.support.months import issue
from tests.support.reseller import MONTHS, SETTINGS, december, pay, until_december

MANUAL = Path(__file__).resolve().parents[3] / "docs/journal.md"


def rows_of(ledger, month):
    return table(b"".join(journal_export(ledger, month).pieces).decode())


def postings(rows):
    return [(row["date"][5:], row["reference"], row["account"], row["debit"] or f"-{row['credit']}") for row in rows]


def differences(ledger):
    with ledger.db.read() as connection:
        return list(accounting_journal(ledger, connection))


def hledger(folder, *arguments):
    """Reads the folder's files through the rules that the manual gives."""
    if not shutil.which("hledger"):
        missing("hledger is not installed")
    (folder / "journal.rules").write_text(re.search(r"```rules\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    files = [f"--file={path.name}" for path in sorted(folder.glob("*.csv"))]
    command = ["hledger", "--rules-file", "journal.rules", *files, "balance", "--no-total", "-O", "csv", *arguments]
    printed = subprocess.check_output(command, cwd=folder, text=True)
    return {row["account"]: Decimal(row["balance"]) for row in table(printed)}


def test_hledger_arrives_at_the_balances_and_no_closed_month_changes(new_ledger, api_for, cli_for, clock, tmp_path):
    ledger = new_ledger(**SETTINGS, accounts={"bank": "1800"})
    api = api_for(ledger)
    until_december(ledger, api, clock)
    closed = {month: fetch(api, "journal", month).content for month in MONTHS[:2]}
    december(api)
    api.patch("/customers/acme", json={"name": "Renamed", "tax_percent": "7"}).raise_for_status()
    clock("2026-01-02T09:00Z")
    issue(ledger, "2025-12")
    for month in MONTHS:
        cli_for(ledger)("export", "journal.csv", "--period", month, "--output", tmp_path)

    assert {month: (tmp_path / f"journal-{month}.csv").read_bytes() for month in closed} == closed
    assert hledger(tmp_path) == {
        "receivable": 110 + 110 - 22 - 60 - 200 + 12,
        "1800": 40 + 60 + 200 - 12 + 25 - 5,
        "usage_revenue": -30 - 120,
        "fee_revenue": -100 - 100 + 20,
        "tax_payable": -10 - 10 + 2,
        "customer_credit": -25 + 5,
        "promotions": 10,
        "expired_credit": -20,
        "bad_debt": 500 - 380,
        "provider_cost": 81 + 120,
        "provider_payable": -81 - 120,
    }
    assert hledger(tmp_path, "receivable", "--pivot", "payee", "--end", "2025-12-01") == {"acme": 160, "beta": 500}
    assert postings(rows_of(ledger, "2025-11")) == [
        ("11-03", "payment:p1", "1800", "110.00"),
        ("11-03", "payment:p1", "receivable", "-110.00"),
        ("11-05", "INV-000002", "receivable", "500.00"),
        ("11-05", "INV-000002", "customer_credit", "-500.00"),
        ("11-16", "expiry:acme:autumn:2025-11", "customer_credit", "20.00"),
        ("11-16", "expiry:acme:autumn:2025-11", "expired_credit", "-20.00"),
        ("11-21", "payment:p2", "1800", "60.00"),
        ("11-21", "payment:p2", "receivable", "-60.00"),
        ("11-21", "reversal:p1", "receivable", "110.00"),
        ("11-21", "reversal:p1", "1800", "-110.00"),
        ("11-30", "INV-000003", "receivable", "110.00"),
        ("11-30", "INV-000003", "fee_revenue", "-100.00"),
        ("11-30", "INV-000003", "tax_payable", "-10.00"),
        ("11-30", "INV-000004", "customer_credit", "120.00"),
        ("11-30", "INV-000004", "usage_revenue", "-120.00"),
        ("11-30", "cost:2025-11:anthropic", "provider_cost", "120.00"),
        ("11-30", "cost:2025-11:anthropic", "provider_payable", "-120.00"),
    ]
    assert ("12-01", "payment:p3", "1800", "200.00") in postings(rows_of(ledger, "2025-12"))
    assert differences(ledger) == []

    # The debtor pays after all, and then that payment bounces. Neither touches December.
    final = fetch(api, "journal", "2025-12").content
    pay(api, "late", "500", "2025-12-30", "beta", invoice="INV-000002")
    assert differences(ledger) == []
    api.post("/payments/late/reverse", json={"reason": "Bounced"}).raise_for_status()
    january = postings(rows_of(ledger, "2026-01"))
    assert [amount for _, name, account, amount in january if "INV" in name and account == "bad_debt"] == [
        "-500.00",
        "500.00",
    ]
    assert (fetch(api, "journal", "2025-12").content, differences(ledger)) == (final, [])


@sqlite_only
def test_an_open_month_is_provisional_and_a_closed_one_waits_for_its_invoices(ledger, api, cli, clock):
    clock("2025-12-05T09:00Z")
    office = Office(ledger)
    office.credit("2025-09-20", "3")
    office.spend("2025-10-03", "10", upstream="openai")
    office.use("2025-10-04", 5, 5, model="unknown", upstream="openai", times=2)
    so_far = fetch(api, "journal", "2025-10")
    assert 'filename="journal-2025-10-provisional.csv"' in so_far.headers["Content-Disposition"]
    assert (so_far.headers["X-Metering-Final"], so_far.headers["X-Metering-Control-Total"]) == ("false", "10.000000000")
    assert {row["memo"] for row in table(so_far.text)} == {
        "Cost of openai in 2025-10, without 2 requests of unknown cost"
    }
    said = cli("export", "journal.csv", "--period", "2025-10").err
    assert "not its final export" in said and so_far.headers["X-Metering-Warning"] in " ".join(said.split())

    close_period(ledger, "2025-11", force=True)
    for month in ("2025-10", "2025-11"):
        refused = api.get("/exports/journal.csv", params={"period": month})
        assert (refused.status_code, refused.json()["error"]["code"]) == (409, "invoices_not_issued")
        assert "2025-10 is closed, but its invoices are not all issued. Issue them" in refused.text
    issue(ledger, "2025-11")
    final = fetch(api.reader(), "journal", "2025-10")
    assert (final.headers["X-Metering-Final"], final.headers["X-Metering-Control-Total"]) == ("true", "20.000000000")
    # September was closed along with October, and has no invoices to wait for.
    assert [row["account"] for row in rows_of(ledger, "2025-09")] == ["bank", "customer_credit"]
    assert api.reader("acme").get("/exports/journal.csv?period=2025-10").status_code == 403
    assert api.get("/exports/journal.csv?period=October").status_code == 400


@sqlite_only
def test_a_users_text_stays_text_and_fractions_do_not_pile_up(new_ledger, api_for, clock, tmp_path):
    clock("2025-11-05T09:00Z")
    ledger = new_ledger(accounts={"bank": "=1+1"})
    api, office = api_for(ledger), Office(ledger)
    office.customer("@beta")
    for day in ("2025-10-01", "2025-10-02", "2025-11-01", "2025-11-02"):
        office.credit(day, "0.004")
    pay(api, "p", "1", "2025-11-03", "@beta", reference='=CMD("x"),\r\n2025-11-03,forged')
    for month in ("2025-10", "2025-11"):
        (tmp_path / f"{month}.csv").write_bytes(fetch(api, "journal", month).content)
    paid = next(row for row in rows_of(ledger, "2025-11") if row["reference"] == "payment:p")
    assert (paid["customer_id"], paid["account"]) == ("'@beta", "'=1+1")
    assert paid["memo"] == 'Payment: =CMD("x"), 2025-11-03,forged'
    assert hledger(tmp_path) == {"'=1+1": Decimal("1.02"), "customer_credit": Decimal("-0.02"), "receivable": -1}


@sqlite_only
def test_verify_finds_a_document_that_does_not_balance_and_a_debt_that_differs(ledger, clock):
    clock("2025-11-05T09:00Z")
    office = Office(ledger)
    office.spend("2025-10-03", "10")
    office.invoice("2025-10")
    assert differences(ledger) == []
    office.tamper("invoices", "UPDATE invoices SET total_nanos = 9000000000")
    assert differences(ledger) == [
        "The debits and credits of INV-000001 differ by -1.000000000.",
        'The account receivable has 9.000000000 for "acme", who owes 10.000000000.',
    ]
    office.tamper("invoices", "UPDATE invoices SET total_nanos = 10000000000, credit_id = 'no-such-lot'")
    assert differences(ledger) == [
        'Before losses, the account customer_credit has 10.000000000 for "acme", whose lots have 0.000000000.'
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('recievable = "1200"', '"accounts.recievable" is not a setting. The nearest is "accounts.receivable"'),
        ('bank = "18\\n00"', "accounts.bank must be one line"),
        ('bank = ""', "accounts.bank"),
        ("bank = 1800", "Expected `str | null`, got `int` - at `accounts.bank`"),
    ],
)
def test_a_wrong_account_is_a_settings_error(tmp_path, line, words):
    (tmp_path / "metering.toml").write_text(f"[accounts]\n{line}")
    with pytest.raises(Invalid, match=re.escape(words)):
        load_config(tmp_path / "metering.toml")
