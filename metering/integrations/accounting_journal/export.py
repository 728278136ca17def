"""A month's accounting journal as CSV, with a row for each posting."""

from collections.abc import Iterator

import msgspec

from metering.billing.periods import closed_periods
from metering.core.phrases import counted
from metering.core.times import to_datetime
from metering.integrations.accounting.readiness import exportable, file_name
from metering.integrations.accounting.sales import amount_cell
from metering.integrations.accounting_journal.months import read_month
from metering.integrations.accounting_journal.transactions import Transaction
from metering.ledger.posting import Ledger
from metering.tabular.writer import Cell, csv_pieces

HEADER = ("date", "reference", "customer_id", "account", "debit", "credit", "memo")


class JournalExport(msgspec.Struct, frozen=True):
    name: str
    """For its file, without the extension."""
    total_nanos: int
    """The sum of the debits, which is also that of the credits."""
    final: bool
    """False for an open month, which has no invoices yet."""
    warning: str | None
    pieces: Iterator[bytes]


def journal_export(ledger: Ledger, month: str) -> JournalExport:
    """The figures are read in one snapshot, and the rows are made as the file is read."""
    with ledger.db.read() as connection:
        period = exportable(ledger, connection, month, None)
        # What expires in this month depends on the credit that earlier invoices take.
        for earlier in closed_periods(connection, ledger.zone) if period.is_closed else ():
            if earlier.month < period.month and earlier.status != "invoiced":
                exportable(ledger, connection, earlier.month, None)
        found = read_month(ledger, connection, period)
    total_nanos = sum(max(posting.nanos, 0) for each in found.transactions for posting in each.postings)
    unknown = found.unknown_cost_requests
    return JournalExport(
        file_name("journal", month, period.is_closed),
        total_nanos,
        period.is_closed,
        f"The journal's provider cost leaves out {counted(unknown, 'request')} of unknown cost." if unknown else None,
        csv_pieces(HEADER, (row for each in found.transactions for row in _rows(ledger, each))),
    )


def _rows(ledger: Ledger, transaction: Transaction) -> Iterator[list[Cell]]:
    day = to_datetime(transaction.at_ms, ledger.zone).date().isoformat()
    memo = " ".join(transaction.memo.split())
    for posting in transaction.postings:
        account = getattr(ledger.config.accounts, posting.account) or posting.account
        amount = amount_cell(abs(posting.nanos), ledger.currency)
        debit, credit = (amount, None) if posting.nanos > 0 else (None, amount)
        yield [day, transaction.reference, transaction.customer_id, account, debit, credit, memo]
