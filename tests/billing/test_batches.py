"""Closing and issuing work on many customers at once, and can be stopped between batches."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from msgspec.structs import replace

from metering.billing.closing import close_period
from metering.billing.issuing import LEAST_BATCH, draft_invoice, issue_invoices
from metering.billing.store import invoices_of
from metering.billing.terms import foresee_terms, term_entries, terms_now
from tests.support.billing import figures


def add_customers(office, count):
    ids = [f"c{number:02}" for number in range(count)]
    for number, id in enumerate(ids):
        office.customer(id, tax_percent=str(number % 3 * 10))
        office.spend("2025-11-10", str(number + 1), customer_id=id)
    return ids


def unnumbered(invoice):
    lines = tuple(replace(line, id="") for line in invoice.lines)
    return replace(invoice, position=0, number="", issued_at_ms=0, due_at_ms=0, lines=lines)


def test_a_run_that_is_stopped_after_a_batch_goes_on_to_each_customers_own_draft(office):
    ids = add_customers(office, LEAST_BATCH + 2)
    office.plan(fee="7", included="1")
    office.subscribe("2025-11-01", customer_id="c01")
    office.credit("2025-11-01", "2", customer_id="c02")
    office.credit("2025-11-01", "9", "grant", "c03", expires_at="2025-11-05")
    office.credit("2025-11-01", "9", "grant", ids[-1], expires_at="2025-11-20")
    office.adjust("2025-11-12", "-8", customer_id="c04")
    close_period(office.ledger, "2025-11")
    drafts = [draft_invoice(office.ledger, id, "2025-11") for id in ids]

    def stop(share):
        raise InterruptedError(share)

    with pytest.raises(InterruptedError) as stopped:
        issue_invoices(office.ledger, "2025-11", on_progress=stop)
    assert stopped.value.args == (LEAST_BATCH / len(ids),)
    assert len(list(invoices_of(office.ledger.db))) == LEAST_BATCH
    issued = issue_invoices(office.ledger, "2025-11")
    assert [each.number for each in issued] == [f"INV-{number + 1:06}" for number in range(len(ids))]
    assert list(map(unnumbered, issued)) == list(map(unnumbered, drafts))
    assert [figures(each)[3] for each in issued[:5]] == ["1.00", "8.80", "1.20", "4.00", "-3.30"]
    assert figures(issued[-1]) == ("22.00", "9.00", "0.00", "13.00")
    assert office.differences() == []


def test_terms_follow_what_arrives_before_the_close_has_the_lock(office):
    ledger, months = office.ledger, ["2025-10", "2025-11"]
    office.plan(fee="7", included="10")
    for id in add_customers(office, 3)[1:]:
        office.subscribe("2025-10-01", customer_id=id)
    with ledger.db.read() as connection:
        foreseen = foresee_terms(connection, months, ledger.zone)
    office.subscribe("2025-11-01", customer_id="c00")
    office.spend("2025-11-30", "4", customer_id="c01")
    with ledger.db.read() as connection:
        for closing in (months, months[1:]):
            found, expected = (
                [(each.record_id, each.amount_nanos) for each in terms]
                for terms in (
                    terms_now(connection, foreseen, closing, ledger.zone),
                    term_entries(connection, closing, ledger.zone),
                )
            )
            assert found == expected
            assert {id.split("/")[2]: nanos for id, nanos in found if id.endswith("included_usage")} == {
                "c00": -1 * 10**9,
                "c01": -6 * 10**9,
                "c02": -3 * 10**9,
            }


def read_until(terminal, wanted):
    shown = b""
    while wanted not in shown:
        shown += os.read(terminal, 4096)
    return shown


@pytest.mark.parametrize(
    ("words", "bar", "number", "done"),
    [
        ("periods close", b"Closing 2025-11", signal.SIGINT, "Closed 2025-11. Entries: 1."),
        ("invoices issue", b"Issuing 2025-11", signal.SIGTERM, "Issued now: 1."),
    ],
    ids=["close", "issue"],
)
def test_a_terminal_sees_progress_and_after_an_interrupt_how_to_go_on(office, cli, words, bar, number, done):
    office.spend("2025-11-10", "1")
    if words == "invoices issue":
        close_period(office.ledger, "2025-11")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "metering", "--config", cli.config_path, *words.split(), "2025-11", "--yes"]
    # The command cannot finish while the ledger is locked.
    env = os.environ | {"TERM": "xterm"}
    with office.ledger.transaction(), subprocess.Popen(command, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = read_until(ours, bar)
        process.send_signal(number)
        shown += read_until(ours, b" again")
    os.close(ours)
    assert process.returncode == 128 + number
    assert b"Traceback" not in shown
    assert b"metering: Interrupted." in shown.splitlines()[-1]
    assert f"Run `metering {words} 2025-11` again".encode() in shown.splitlines()[-1]
    assert done in cli(*words.split(), "2025-11").out
    assert office.differences() == []
