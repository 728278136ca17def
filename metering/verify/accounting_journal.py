"""Checks the accounting journal of all months against the receivables and the lots."""

from collections import Counter
from collections.abc import Iterator

import sqlalchemy as sa

from metering.billing.periods import get_period
from metering.billing.tables import invoices
from metering.core.currency import minor_nanos
from metering.core.money import format_nanos
from metering.core.times import month_of
from metering.credits.tables import credits
from metering.db import exact_sum
from metering.integrations.accounting_journal.months import recorded_transactions
from metering.ledger.owners import quarter_hour
from metering.ledger.posting import Ledger
from metering.receivables.tables import debtors, receivable_events, receivables, write_offs


def accounting_journal(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """In the accounting journal, each document and payment balances, and the sums agree with the debts and the lots.

    Losses and costs are left out: they are stored nowhere, and each is one amount that is posted to both sides.
    """
    seen: set[str] = set()
    receivable, credit = Counter[str](), Counter[str]()
    for month in _months(ledger, connection):
        for each in recorded_transactions(connection, get_period(connection, month, ledger.zone), ledger.currency):
            if each.reference in seen:
                yield f"The reference {each.reference} is used again in {month}."
            seen.add(each.reference)
            if excess := sum(posting.nanos for posting in each.postings):
                yield f"The debits and credits of {each.reference} differ by {format_nanos(excess)}."
            amounts = {posting.account: posting.nanos for posting in each.postings}
            receivable[each.customer_id or ""] += amounts.get("receivable", 0)
            credit[each.customer_id or ""] -= amounts.get("customer_credit", 0)
    for customer_id, posted, owed in _differing(receivable, _owed(connection), 0):
        yield f'The account receivable has {posted} for "{customer_id}", who owes {owed}.'
    for customer_id, posted, unused in _differing(credit, _unused(connection), minor_nanos(ledger.currency) // 2):
        yield f'Before losses, the account customer_credit has {posted} for "{customer_id}", whose lots have {unused}.'


def _differing(posted: Counter[str], stored: Counter[str], rounding_nanos: int) -> Iterator[tuple[str, str, str]]:
    for customer_id in sorted(posted.keys() | stored.keys()):
        if abs(posted[customer_id] - stored[customer_id]) > rounding_nanos:
            yield customer_id, format_nanos(posted[customer_id]), format_nanos(stored[customer_id])


def _months(ledger: Ledger, connection: sa.Connection) -> list[str]:
    """Those that have a document, credit or cash."""
    months = set(connection.scalars(sa.select(invoices.c.period).distinct()))
    for table in (credits, receivable_events, write_offs):
        quarters = sa.select(quarter_hour(table.c.booked_at_ms)).distinct()
        months.update(month_of(at_ms, ledger.zone) for at_ms in connection.scalars(quarters))
    return sorted(months)


def _owed(connection: sa.Connection) -> Counter[str]:
    """The amounts due less what is unapplied, and the totals of the untracked documents."""
    is_tracked = sa.exists().where(receivables.c.number == sa.func.coalesce(invoices.c.corrects, invoices.c.number))
    owed = _sums(connection, receivables.c.due_nanos)
    owed.update(_sums(connection, invoices.c.total_nanos, ~is_tracked))
    owed.subtract(_sums(connection, debtors.c.unapplied_nanos))
    return owed


def _unused(connection: sa.Connection) -> Counter[str]:
    """What was bought, less what was refunded and what documents applied."""
    unused = _sums(connection, credits.c.amount_nanos, credits.c.kind == "purchase")
    unused.subtract(_sums(connection, credits.c.amount_nanos, credits.c.kind == "refund"))
    unused.subtract(_sums(connection, invoices.c.credit_applied_nanos))
    unused.update(_sums(connection, invoices.c.grants_applied_nanos))
    return unused


def _sums(connection: sa.Connection, column: sa.ColumnClause[int], *where: sa.ColumnElement[bool]) -> Counter[str]:
    """By customer."""
    assert column.table is not None
    owner = column.table.c.customer_id
    return Counter(dict(connection.execute(sa.select(owner, exact_sum(column)).where(*where).group_by(owner)).all()))


checks = [accounting_journal]
