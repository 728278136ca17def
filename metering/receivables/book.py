"""The only way to write events: append one, and bring all that follows from it up to date."""

from datetime import date

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from metering.accounts.tables import SUSPENSIONS
from metering.core.times import now_ms, start_of_day
from metering.credits.credits import set_lot_status
from metering.db import changed
from metering.ledger.posting import LedgerTransaction
from metering.receivables.allocation import Account, Change, Debt, lot_status
from metering.receivables.events import Event
from metering.receivables.store import account_of, get_payment
from metering.receivables.tables import debtors, receivable_events, receivables, write_offs
from metering.receivables.views import Receivable, payment_view, receivable_view
from metering.webhooks import announce

_APPEND = receivable_events.insert().returning(receivable_events.c.position)
_UPDATE_DEBTOR = debtors.update().where(debtors.c.customer_id == sa.bindparam("whose"))


class Debtor(msgspec.Struct, frozen=True):
    """A row of `debtors`."""

    unapplied_nanos: int = 0
    unapplied_due_at_ms: int | None = None
    oldest_due_at_ms: int | None = None
    oldest_number: str | None = None


def debtor_of(account: Account) -> Debtor:
    oldest = account.oldest_due()
    return Debtor(
        account.unapplied_nanos,
        account.unapplied_due_at_ms,
        account.debts[oldest].due_at_ms if oldest else None,
        oldest.id if oldest and oldest.kind == "document" else None,
    )


def receivable_of(customer_id: str, number: str, debt: Debt) -> Receivable:
    return Receivable(
        number=number,
        customer_id=customer_id,
        total_nanos=debt.total_nanos,
        due_at_ms=debt.due_at_ms,
        standing=debt.standing,
        due_nanos=debt.due_nanos,
        written_off_nanos=debt.written_off_nanos,
    )


class Book:
    """The receivables within one transaction. It reads each customer's events once, so use one for a whole batch."""

    def __init__(self, txn: LedgerTransaction) -> None:
        self.txn = txn
        self._accounts: dict[str, Account] = {}

    def account(self, customer_id: str) -> Account:
        if customer_id not in self._accounts:
            self._accounts[customer_id] = account_of(self.txn.connection, customer_id)
        return self._accounts[customer_id]

    def append(self, event: Event) -> list[Change]:
        """The event must have been checked: see `metering.billing.payments`."""
        connection, ledger, account = self.txn.connection, self.txn.ledger, self.account(event.customer_id)
        at_ms = now_ms()
        happened_ms = start_of_day(date.fromisoformat(event.received_on), ledger.zone) if event.received_on else at_ms
        event = replace(event, created_at_ms=at_ms, booked_at_ms=max(happened_ms, self.txn.closed_until_ms))
        row = asdict(event)
        del row["position"]
        event = replace(event, position=connection.execute(_APPEND, row).scalar_one())
        if event.kind == "payment" and event.payment_id:
            view = payment_view(get_payment(connection, event.payment_id), ledger.currency)
            announce(connection, "payment.received", event.payment_id, asdict(view))
        before = debtor_of(account)
        changes = account.apply(event)
        for change in changes:
            self._store(event, change)
            if credit_id := account.lots.get(change.number):
                set_lot_status(self.txn, event.customer_id, credit_id, lot_status(change.after))
        if (after := debtor_of(account)) != before:
            if not connection.execute(_UPDATE_DEBTOR, {"whose": event.customer_id, **asdict(after)}).rowcount:
                connection.execute(debtors.insert(), {"customer_id": event.customer_id, **asdict(after)})
            changed(connection, SUSPENSIONS)
        return changes

    def _store(self, event: Event, change: Change) -> None:
        connection, number = self.txn.connection, change.number
        if change.written_off_nanos:
            # A payment may be dated before the write-off that it undoes, so the undoing is booked when it is recorded.
            written_off = {
                "event_position": event.position,
                "number": number,
                "customer_id": event.customer_id,
                "amount_nanos": change.written_off_nanos,
                "booked_at_ms": max(event.created_at_ms, event.booked_at_ms),
            }
            connection.execute(write_offs.insert(), written_off)
        if change.after is None:
            connection.execute(receivables.delete().filter_by(number=number))
            return
        receivable = receivable_of(event.customer_id, number, change.after)
        row = asdict(receivable)
        del row["position"]
        if change.before is None:
            connection.execute(receivables.insert(), row | {"announced_overdue": False})
        else:
            connection.execute(receivables.update().filter_by(number=number), row)
        if receivable.standing == "paid" and receivable.total_nanos > 0:
            view = receivable_view(receivable, self.txn.ledger)
            announce(connection, "invoice.paid", f"{number} {event.position}", asdict(view))
