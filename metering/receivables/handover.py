"""A document is collected in one place: here, or by the system that it is handed to."""

from collections.abc import Iterable

import sqlalchemy as sa

from metering.db.bulk import is_among, lookup_batches
from metering.ledger.posting import Ledger
from metering.receivables.book import Book
from metering.receivables.events import Event
from metering.receivables.store import accounts_of
from metering.receivables.tables import receivable_events as events
from metering.receivables.tables import receivables


def collected_here(connection: sa.Connection, documents: Iterable[tuple[str, str]]) -> set[str]:
    """Of pairs of a customer's id and an invoice's number, the numbers on which money has moved or been written off.

    Another system would ask for their whole total again, so they must not be handed over.
    """
    by_customer: dict[str, list[str]] = {}
    for customer_id, number in documents:
        by_customer.setdefault(customer_id, []).append(number)
    with_money = sa.select(events.c.customer_id).where(events.c.kind.in_(["payment", "refund", "write_off"])).distinct()
    found: set[str] = set()
    for some in lookup_batches(list(by_customer)):
        ids = connection.scalars(with_money.where(events.c.customer_id.in_(some))).all()
        for customer_id, account in accounts_of(connection, ids).items():
            found.update(filter(account.involves_money, by_customer[customer_id]))
    return found


def is_collected_here(connection: sa.Connection, documents: sa.Select[str, str]) -> sa.ColumnElement[bool]:
    """`collected_here` as a condition on the rows of `documents`, a query for a customer's id and an invoice's number.

    Only a negative document can pay an invoice without money, so only the accounts that have one are replayed.
    """
    customer_id, number = documents.selected_columns
    is_negative = events.c.corrects.is_not(None) | (sa.cast(events.c.amount_nanos, sa.Double) < 0)
    with_negatives = customer_id.in_(sa.select(events.c.customer_id).where(is_negative))
    replayed = collected_here(connection, connection.execute(documents.where(with_negatives)).all())
    own = receivables.c
    has_moved = sa.exists().where(own.number == number, own.due_nanos != own.total_nanos)
    return sa.case((with_negatives, is_among(connection, number, replayed)), else_=has_moved)


def hand_over(ledger: Ledger, customer_id: str, number: str) -> None:
    """Makes an invoice and its credit notes untracked. It is idempotent.

    What other documents had paid of it is unapplied again. If a payment reached it while it was being sent, it stays
    tracked, as it would be had the payment named it a moment later.
    """
    with ledger.transaction() as txn:
        book = Book(txn)
        account = book.account(customer_id)
        if number in account.documents and not account.involves_money(number):
            total = account.total_with_credit_notes(number)
            book.append(Event(customer_id=customer_id, kind="handover", number=number, amount_nanos=total))
