"""The only way to write events: append them, and bring all that follows from them up to date."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from metering.accounts.tables import SUSPENSIONS
from metering.core.times import now_ms, start_of_day
from metering.credits.credits import set_lot_status
from metering.db import changed, upsert
from metering.ledger.posting import LedgerTransaction
from metering.receivables.allocation import Account, Change, Debt, lot_status
from metering.receivables.events import Event
from metering.receivables.store import account_of, accounts_of, find_payments
from metering.receivables.tables import debtors, receivable_events, receivables, write_offs
from metering.receivables.views import Receivable, payment_view, receivable_view
from metering.webhooks.outbox import announce, wanted_types_of

_LAST = sa.select(sa.func.coalesce(sa.func.max(receivable_events.c.position), 0))
_SINCE = sa.select(receivable_events.c.position).where(receivable_events.c.position > sa.bindparam("last"))
_TRACK = receivables.insert()
_UPDATE = receivables.update().where(receivables.c.number == sa.bindparam("which"))
_UNTRACK = receivables.delete().where(receivables.c.number == sa.bindparam("which"))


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

    def append(self, *events: Event) -> None:
        """They must have been checked: see `metering.billing.payments`. Many at once take only a few statements."""
        connection, ledger = self.txn.connection, self.txn.ledger
        self._accounts |= accounts_of(connection, list({event.customer_id for event in events} - self._accounts.keys()))
        before = {event.customer_id: debtor_of(self.account(event.customer_id)) for event in events}
        stored = self._insert(events)
        wanted = wanted_types_of(ledger.db).current(connection, self.txn.versions)
        ids = [each.payment_id for each in stored if each.kind == "payment" and each.payment_id]
        payments = find_payments(connection, ids) if "payment.received" in wanted else {}
        changes: dict[str, tuple[str, Change]] = {}
        for event in stored:
            if payment := payments.get(event.payment_id or ""):
                announce(connection, "payment.received", payment.id, asdict(payment_view(payment, ledger.currency)))
            for change in self.account(event.customer_id).apply(event):
                self._follow(event, change, "invoice.paid" in wanted)
                _, first = changes.get(change.number, (None, change))
                changes[change.number] = event.customer_id, replace(change, before=first.before)
        self._store_receivables(changes.values())
        self._store_debtors(before)

    def _insert(self, events: Sequence[Event]) -> list[Event]:
        at_ms, zone = now_ms(), self.txn.ledger.zone

        def booked(event: Event) -> Event:
            happened_ms = start_of_day(date.fromisoformat(event.received_on), zone) if event.received_on else at_ms
            return replace(event, created_at_ms=at_ms, booked_at_ms=max(happened_ms, self.txn.closed_until_ms))

        new = list(map(booked, events))
        rows = [{name: value for name, value in asdict(event).items() if name != "position"} for event in new]
        if not rows:
            return []
        # RETURNING in order takes SQLite a statement for each row. Under the ledger's lock, all later rows are these.
        connection = self.txn.connection
        last = connection.scalar(_LAST)
        connection.execute(receivable_events.insert(), rows)
        positions = sorted(connection.scalars(_SINCE, {"last": last}))
        return [replace(event, position=position) for event, position in zip(new, positions, strict=True)]

    def _follow(self, event: Event, change: Change, announces_paid: bool) -> None:
        connection, number, debt = self.txn.connection, change.number, change.after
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
        account = self.account(event.customer_id)
        if credit_id := account.lots.get(number):
            # A bank's file is often imported after the month has ended. The lot still pays for that month.
            since_ms = account.last_paid_at_ms(number) if lot_status(debt) == "paid" else event.created_at_ms
            set_lot_status(self.txn, event.customer_id, credit_id, lot_status(debt), since_ms)
        if announces_paid and debt and debt.standing == "paid" and debt.total_nanos > 0:
            view = receivable_view(receivable_of(event.customer_id, number, debt), self.txn.ledger)
            announce(connection, "invoice.paid", f"{number} {event.position}", asdict(view))

    def _store_receivables(self, changes: Iterable[tuple[str, Change]]) -> None:
        rows: defaultdict[sa.Executable, list[dict[str, Any]]] = defaultdict(list)
        for customer_id, change in changes:
            if change.after is None:
                rows[_UNTRACK].append({"which": change.number})
                continue
            row = asdict(receivable_of(customer_id, change.number, change.after))
            del row["position"]
            if change.before is None:
                rows[_TRACK].append(row | {"announced_overdue": False})
            else:
                rows[_UPDATE].append(row | {"which": change.number})
        for statement, values in rows.items():
            self.txn.connection.execute(statement, values)

    def _store_debtors(self, before: Mapping[str, Debtor]) -> None:
        connection = self.txn.connection
        after = {id: debtor_of(self.account(id)) for id in before}
        if rows := [{"customer_id": id, **asdict(debtor)} for id, debtor in after.items() if debtor != before[id]]:
            insert = upsert(connection, debtors)
            figures = {name: insert.excluded[name] for name in Debtor.__struct_fields__}
            connection.execute(insert.on_conflict_do_update(index_elements=["customer_id"], set_=figures), rows)
            for row in rows:
                changed(connection, SUSPENSIONS, ("customer", row["customer_id"]))
