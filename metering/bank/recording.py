"""Records a file's payments. One at a time, thousands of them would hold the ledger's lock for a minute.

Most payments only lower what is due, and those are written together. A customer for whom a payment may do more (track
an invoice, undo a write-off or release a lot) goes through `record_payment`. Both ways leave the same rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date

import sqlalchemy as sa
from msgspec.structs import asdict

from metering.accounts.tables import SUSPENSIONS
from metering.billing.payments import record_payment
from metering.core.times import now_ms, start_of_day
from metering.db import changed, upsert
from metering.ledger.posting import LedgerTransaction
from metering.receivables.allocation import Account
from metering.receivables.book import Book, debtor_of, receivable_of
from metering.receivables.events import Event
from metering.receivables.store import Payment, find_payments
from metering.receivables.tables import debtors, receivable_events, receivables
from metering.receivables.views import payment_view, receivable_view
from metering.webhooks import announce
from metering.webhooks.tables import webhooks


def record_payments(txn: LedgerTransaction, payments: Sequence[Payment]) -> None:
    """They are those of `match_rows`, which has checked them against what the same transaction holds."""
    book, by_customer = Book(txn), defaultdict(list)
    for payment in sorted(payments, key=lambda each: (each.received_on, each.id)):
        by_customer[payment.customer_id].append(payment)
    plain = []
    for customer_id, own in by_customer.items():
        if _only_lower_debts(book.account(customer_id), own):
            plain += own
        else:
            for payment in own:
                record_payment(book, payment)
    if plain:
        _record_together(book, plain)


def _only_lower_debts(account: Account, payments: Sequence[Payment]) -> bool:
    if any(account.debts[ref].due_nanos for ref in account.debts if ref.id in account.lots):
        return False
    named = (account.invoice(each.invoice) for each in payments if each.invoice)
    return all(debt and not debt.written_off_nanos for debt in named)


def _record_together(book: Book, payments: Sequence[Payment]) -> None:
    connection, ledger = book.txn.connection, book.txn.ledger
    _append(book.txn, payments)
    stored = find_payments(connection, [each.id for each in payments])
    has_endpoints = connection.scalar(sa.select(sa.exists().where(webhooks.c.enabled)))
    standings = {}
    for payment in (stored[each.id] for each in payments):
        if has_endpoints:
            announce(connection, "payment.received", payment.id, asdict(payment_view(payment, ledger.currency)))
        for change in book.account(payment.customer_id).apply(
            _event(payment, payment.created_at_ms, payment.booked_at_ms)
        ):
            assert change.after and not change.written_off_nanos
            standings[change.number] = receivable = receivable_of(payment.customer_id, change.number, change.after)
            if has_endpoints and receivable.standing == "paid":
                view = asdict(receivable_view(receivable, ledger))
                announce(connection, "invoice.paid", f"{change.number} {payment.position}", view)
    if standings:
        rows = [
            {"of": each.number, "standing": each.standing, "due_nanos": each.due_nanos} for each in standings.values()
        ]
        connection.execute(receivables.update().where(receivables.c.number == sa.bindparam("of")), rows)
    statement = upsert(connection, debtors)
    customer_ids = sorted({each.customer_id for each in payments})
    connection.execute(
        statement.on_conflict_do_update(index_elements=["customer_id"], set_=dict(statement.excluded)),
        [{"customer_id": each, **asdict(debtor_of(book.account(each)))} for each in customer_ids],
    )
    changed(connection, SUSPENSIONS)


def _append(txn: LedgerTransaction, payments: Sequence[Payment]) -> None:
    at_ms, rows = now_ms(), []
    for payment in payments:
        received_ms = start_of_day(date.fromisoformat(payment.received_on), txn.ledger.zone)
        rows.append(asdict(_event(payment, at_ms, max(received_ms, txn.closed_until_ms))))
        del rows[-1]["position"]
    txn.connection.execute(receivable_events.insert(), rows)


def _event(payment: Payment, created_at_ms: int, booked_at_ms: int) -> Event:
    return Event(
        customer_id=payment.customer_id,
        kind="payment",
        amount_nanos=payment.amount_nanos,
        number=payment.invoice,
        payment_id=payment.id,
        received_on=payment.received_on,
        reference=payment.reference,
        created_at_ms=created_at_ms,
        booked_at_ms=booked_at_ms,
    )
