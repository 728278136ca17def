"""Checks of payments and of what is owed."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
import sqlalchemy as sa

from metering.billing.tables import invoices
from metering.core.money import format_nanos
from metering.credits.tables import lot_events
from metering.ledger.posting import Ledger
from metering.receivables.allocation import Account, lot_status
from metering.receivables.book import Debtor, debtor_of, receivable_of
from metering.receivables.events import Event
from metering.receivables.store import events_of
from metering.receivables.tables import debtors, receivable_events, receivables, write_offs
from metering.receivables.views import Receivable


def tracked_documents(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each tracked document is tracked as it was issued, and no invoice since the first tracked one is left out."""
    events, names = receivable_events, ("customer_id", "due_at_ms", "corrects", "credit_id")
    pairs = (
        sa.select(events, invoices.c.total_nanos, *(invoices.c[name].label(f"issued_{name}") for name in names))
        .outerjoin(invoices, invoices.c.number == events.c.number)
        .where(events.c.kind.in_(["issue", "tracking"]))
    )
    for row in connection.execute(pairs.order_by(events.c.position)).mappings():
        if row["amount_nanos"] != row["total_nanos"] or any(row[name] != row[f"issued_{name}"] for name in names):
            yield f"{row['number']} is tracked with another total, customer or due date than it was issued with."
    has_event = invoices.c.number.in_(sa.select(events.c.number).filter_by(kind="issue"))
    if (first := connection.scalar(sa.select(sa.func.min(invoices.c.position)).where(has_event))) is not None:
        missing = sa.select(invoices.c.number).where(invoices.c.position > first, invoices.c.corrects.is_(None))
        for number in connection.scalars(missing.except_(sa.select(events.c.number).filter_by(kind="issue"))):
            yield f"{number} was issued without being tracked."


def amounts_due(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """What is due, written off and unapplied follows from the documents, payments, refunds and reversals."""
    tables = receivable_events, receivables, debtors, write_offs
    for customer_id in sorted(connection.scalars(sa.union(*(sa.select(table.c.customer_id) for table in tables)))):
        yield from _differences(connection, customer_id)


def _differences(connection: sa.Connection, customer_id: str) -> Iterator[str]:
    def rows(table: sa.Table) -> Sequence[sa.RowMapping]:
        return connection.execute(table.select().filter_by(customer_id=customer_id)).mappings().all()

    account, events = Account(), events_of(connection, customer_id)
    changes = {
        (event.position, each.number): each.written_off_nanos for event in events for each in account.apply(event)
    }
    booked = {(row["event_position"], row["number"]): row["amount_nanos"] for row in rows(write_offs)}
    for number in sorted({key[1] for key in {*changes, *booked} if changes.get(key, 0) != booked.get(key, 0)}):
        yield f"The write-offs that are booked for {number} do not follow from its events."

    stored = {each.number: each for each in msgspec.convert(rows(receivables), list[Receivable])}
    for number in sorted({*stored, *account.documents}):
        debt = account.invoice(number)
        replayed = receivable_of(customer_id, number, debt) if debt else None
        if replayed != stored.get(number):
            yield f"{number} is shown as {_described(stored.get(number))}, but its events give {_described(replayed)}."
    (debtor,) = msgspec.convert(rows(debtors), list[Debtor]) or [Debtor()]
    if debtor != debtor_of(account):
        yield f'What "{customer_id}" has unapplied, or its oldest debt, does not follow from its events.'

    owed = sum(each.due_nanos or 0 for each in stored.values()) - debtor.unapplied_nanos
    if owed != (summed := _sum_of(events) - sum(booked.values())):
        yield (
            f'"{customer_id}" is shown to owe {format_nanos(owed)}, but its documents, payments, refunds and '
            f"write-offs add up to {format_nanos(summed)}."
        )
    if account.lots:
        told = lot_events.select().filter_by(customer_id=customer_id).order_by(lot_events.c.number)
        told = told.where(lot_events.c.kind.in_(["paid", "unpaid", "written_off"]))
        latest = {row.credit_id: row.kind for row in connection.execute(told)}
        for number, credit_id in account.lots.items():
            if (has := latest.get(credit_id, "unpaid")) != (status := lot_status(account.invoice(number))):
                yield f'The lot "{credit_id}" counts as {has}, but its invoice {number} is {status}.'


def _sum_of(events: Sequence[Event]) -> int:
    """It allocates nothing, and so checks the allocation too."""
    signs = Counter({"issue": 1, "tracking": 1, "handover": -1, "payment": -1, "refund": 1})
    undone = {event.reverses for event in events if event.reverses}
    return sum(signs[event.kind] * event.amount_nanos for event in events if event.payment_id not in undone)


def _described(receivable: Receivable | None) -> str:
    if receivable is None:
        return "untracked"
    return f"{receivable.standing} with {format_nanos(receivable.due_nanos or 0)} due"


checks = [tracked_documents, amounts_due]
