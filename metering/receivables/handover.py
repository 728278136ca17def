"""A document is collected in one place: here, or by the system that it is handed to."""

from collections.abc import Iterable

import sqlalchemy as sa

from metering.ledger.posting import Ledger
from metering.receivables.book import Book
from metering.receivables.events import Event
from metering.receivables.store import accounts_of
from metering.receivables.tables import receivable_events as events


def collected_here(connection: sa.Connection, documents: Iterable[tuple[str, str]]) -> set[str]:
    """Of pairs of a customer's id and an invoice's number, the numbers on which money has moved or been written off.

    Another system would ask for their whole total again, so they must not be handed over.
    """
    by_customer: dict[str, list[str]] = {}
    for customer_id, number in documents:
        by_customer.setdefault(customer_id, []).append(number)
    with_money = sa.select(events.c.customer_id).where(events.c.kind.in_(["payment", "refund", "write_off"])).distinct()
    if len(by_customer) == 1:
        with_money = with_money.where(events.c.customer_id.in_(by_customer))
    found: set[str] = set()
    for customer_id, account in accounts_of(
        connection, list(by_customer.keys() & connection.scalars(with_money))
    ).items():
        found.update(filter(account.involves_money, by_customer[customer_id]))
    return found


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
