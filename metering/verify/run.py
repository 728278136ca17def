"""Runs every check in one snapshot."""

import inspect
from collections.abc import Callable, Iterator

import msgspec
import sqlalchemy as sa

from metering.db import DatabaseUnavailable
from metering.ledger.entries import last_entry_id
from metering.ledger.posting import Ledger
from metering.verify import (
    accounting_journal,
    audit,
    billing,
    entries,
    limits,
    mail,
    plans,
    rates,
    receivables,
    rollups,
)

Check = Callable[[Ledger, sa.Connection], Iterator[str]]
"""A check yields one sentence for each difference. The first line of its docstring tells the user what it proves."""

ALL_CHECKS: list[Check] = [
    *entries.checks,
    *rates.checks,
    *rollups.checks,
    *limits.checks,
    *billing.checks,
    *mail.checks,
    *plans.checks,
    *receivables.checks,
    *accounting_journal.checks,
    *audit.checks,
]
EXAMPLES_KEPT = 20


class Finding(msgspec.Struct, frozen=True):
    check: str
    proves: str
    differences: int
    examples: list[str]


class Verdict(msgspec.Struct, frozen=True):
    entries: int
    differences: int
    checks: list[Finding]

    @property
    def examples(self) -> list[str]:
        return [example for finding in self.checks for example in finding.examples]


def verify(ledger: Ledger, advance: Callable[[int], None] = lambda _: None) -> Verdict:
    """`advance` is called with 1 after each check."""
    with ledger.db.read() as connection:
        if not ledger.db.is_sqlite:
            # This transaction blocks no writer, so it may stay idle for longer than a writer's may.
            connection.execute(sa.text("SET LOCAL idle_in_transaction_session_timeout = '10min'"))
        return verify_within(ledger, connection, advance)


def verify_within(
    ledger: Ledger, connection: sa.Connection, advance: Callable[[int], None] = lambda _: None
) -> Verdict:
    last_id = last_entry_id(connection)
    findings = []
    for check in ALL_CHECKS:
        findings.append(_run(check, ledger, connection))
        advance(1)
    return Verdict(last_id, sum(finding.differences for finding in findings), findings)


def _run(check: Check, ledger: Ledger, connection: sa.Connection) -> Finding:
    count, examples = 0, []
    try:
        for difference in check(ledger, connection):
            count += 1
            if count <= EXAMPLES_KEPT:
                examples.append(difference)
    except (sa.exc.DBAPIError, DatabaseUnavailable):
        raise
    except Exception as error:
        # A row can be too damaged to read. That counts as a difference, and the other checks may locate it.
        count += 1
        examples.append(f"The check stopped at a row that it cannot read: {error!r}.")
    return Finding(check.__name__, (inspect.getdoc(check) or "").partition("\n")[0], count, examples)
