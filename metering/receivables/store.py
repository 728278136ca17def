"""Reads events, payments and write-offs.

For a month's books, give its bounds to `cash_movements` and `write_off_changes`. A row's `booked_at_ms` is fixed when
it is written and is never in a closed month, so a closed month's lists never change.
"""

from collections.abc import Sequence
from datetime import date
from typing import Any

import msgspec
import sqlalchemy as sa

from metering.accounts.tables import customers
from metering.core.errors import NotFound
from metering.core.search import matching
from metering.core.text import check_text
from metering.db.bulk import lookup_batches
from metering.receivables.allocation import Account
from metering.receivables.events import Event, EventKind, PaymentKind
from metering.receivables.tables import receivable_events as events
from metering.receivables.tables import write_offs

FIRST_DAY = date(1971, 1, 1)
"""No payment is dated earlier."""

_OF_CUSTOMER = events.select().where(events.c.customer_id == sa.bindparam("customer_id")).order_by(events.c.position)
_reversals = events.alias("reversals")
_PAYMENTS = (
    sa.select(
        *events.c["position", "customer_id", "kind", "amount_nanos", "received_on", "reference"],
        *events.c["created_at_ms", "booked_at_ms"],
        events.c.payment_id.label("id"),
        events.c.number.label("invoice"),
        _reversals.c.created_at_ms.label("reversed_at_ms"),
        _reversals.c.reason.label("reversal_reason"),
    )
    .outerjoin(_reversals, _reversals.c.reverses == events.c.payment_id)
    .where(events.c.payment_id.is_not(None))
)


class Payment(msgspec.Struct, frozen=True, kw_only=True):
    """A payment or a refund, with its reversal if it has one."""

    position: int = 0
    id: str
    customer_id: str
    kind: PaymentKind = "payment"
    amount_nanos: int
    received_on: str
    reference: str | None = None
    invoice: str | None = None
    created_at_ms: int = 0
    booked_at_ms: int = 0
    reversed_at_ms: int | None = None
    reversal_reason: str | None = None

    def searched_text(self) -> str:
        return " ".join(filter(None, (self.id, self.customer_id, self.received_on, self.reference, self.invoice)))


class CashMovement(msgspec.Struct, frozen=True, kw_only=True):
    position: int
    kind: EventKind
    """`payment`, `refund` or `reversal`."""
    payment_id: str
    """Of a reversal, the id of what it reverses."""
    customer_id: str
    nanos: int
    """Positive if money came into the bank, and negative if it left."""
    invoice: str | None
    text: str | None
    """The reference, or a reversal's reason."""
    booked_at_ms: int


class WriteOffChange(msgspec.Struct, frozen=True, kw_only=True):
    event_position: int
    """With `number`, it is unique."""
    number: str
    customer_id: str
    amount_nanos: int
    """With tax. Negative if a write-off was undone."""
    cause: EventKind
    """`write_off`; `payment` or `issue` (of a credit note), which undo one; `reversal`, which restores it."""
    reason: str | None
    booked_at_ms: int


def events_of(connection: sa.Connection, customer_id: str) -> list[Event]:
    rows = connection.execute(_OF_CUSTOMER, {"customer_id": customer_id})
    return msgspec.convert(rows.all(), list[Event], from_attributes=True)


def account_of(connection: sa.Connection, customer_id: str) -> Account:
    """It replays the customer's events. For many customers, read the tables that follow from them."""
    return Account(events_of(connection, customer_id))


def accounts_of(connection: sa.Connection, customer_ids: Sequence[str]) -> dict[str, Account]:
    own: dict[str, list[Event]] = {id: [] for id in customer_ids}
    for ids in lookup_batches(customer_ids):
        rows = connection.execute(events.select().where(events.c.customer_id.in_(ids)).order_by(events.c.position))
        for event in msgspec.convert(rows.all(), list[Event], from_attributes=True):
            own[event.customer_id].append(event)
    return {id: Account(found) for id, found in own.items()}


def find_payments(connection: sa.Connection, ids: Sequence[str]) -> dict[str, Payment]:
    """Those that exist, by id. An id is unique among all customers' payments and refunds."""
    found = (connection.execute(_PAYMENTS.where(events.c.payment_id.in_(some))) for some in lookup_batches(ids))
    return {row["id"]: Payment(**row) for rows in found for row in rows.mappings()}


def find_payment(connection: sa.Connection, payment_id: str) -> Payment | None:
    return find_payments(connection, [check_text(payment_id, "id")]).get(payment_id)


def get_payment(connection: sa.Connection, payment_id: str, customer_id: str | None = None) -> Payment:
    """With `customer_id`, another customer's payment is not found."""
    found = find_payment(connection, payment_id)
    if found is None or customer_id not in (None, found.customer_id):
        raise NotFound(f'There is no payment "{payment_id}".')
    return found


def find_twin(connection: sa.Connection, payment: Payment) -> str | None:
    """The id of a payment that stands, and has the same customer, kind, date, amount and invoice."""
    same = (events.c[name] == getattr(payment, name) for name in ("customer_id", "kind", "received_on"))
    rows = connection.execute(_PAYMENTS.where(*same, _reversals.c.position.is_(None)).order_by(events.c.position))
    return next(
        (row.id for row in rows.all() if (row.amount_nanos, row.invoice) == (payment.amount_nanos, payment.invoice)),
        None,
    )


def list_payments(
    connection: sa.Connection,
    customer_id: str | None = None,
    *,
    after: int = 0,
    limit: int | None = None,
    search: str | None = None,
) -> list[Payment]:
    """In the order in which they were recorded, after a `position`."""
    query = _PAYMENTS.where(events.c.position > after).order_by(events.c.position).limit(None if search else limit)
    if customer_id is not None:
        query = query.where(events.c.customer_id == check_text(customer_id, "customer_id"))
    with connection.execute(query) as rows:
        return matching((Payment(**row) for row in rows.mappings()), Payment.searched_text, search, limit)


def newest_payments(customer_id: str | None = None) -> sa.Select[*tuple[Any, ...]]:
    """The query for the payments' ids, the last recorded first."""
    query = sa.select(events.c.payment_id).where(events.c.payment_id.is_not(None)).order_by(events.c.position.desc())
    return query if customer_id is None else query.where(events.c.customer_id == customer_id)


def with_payment_labels(ids: sa.Select[*tuple[Any, ...]]) -> sa.Select[*tuple[Any, ...]]:
    """Adds the words that find each payment."""
    label = events.c.payment_id + " " + events.c.customer_id + " " + customers.c.name + " " + events.c.received_on
    labelled = ids.add_columns(label, events.c.reference, events.c.number)
    return labelled.join(customers, customers.c.id == events.c.customer_id)


def write_off_reasons(connection: sa.Connection, customer_id: str, number: str) -> list[str]:
    query = sa.select(events.c.reason).filter_by(customer_id=customer_id, number=number, kind="write_off")
    return list(connection.scalars(query.order_by(events.c.position)))


def cash_movements(connection: sa.Connection, start_ms: int, end_ms: int) -> list[CashMovement]:
    """The payments, refunds and reversals that are booked in a span, in the order in which they were recorded."""
    query = events.select().where(events.c.booked_at_ms >= start_ms, events.c.booked_at_ms < end_ms)
    query = query.where(events.c.kind.in_(("payment", "refund", "reversal"))).order_by(events.c.position)
    booked = msgspec.convert(connection.execute(query).all(), list[Event], from_attributes=True)
    undone = find_payments(connection, [each.reverses for each in booked if each.reverses])

    def movement(event: Event) -> CashMovement:
        original = undone.get(event.reverses or "")
        comes_in = original.kind == "refund" if original else event.kind == "payment"
        return CashMovement(
            position=event.position,
            kind=event.kind,
            payment_id=event.payment_id or event.reverses or "",
            customer_id=event.customer_id,
            nanos=event.amount_nanos if comes_in else -event.amount_nanos,
            invoice=original.invoice if original else event.number,
            text=event.reference or event.reason,
            booked_at_ms=event.booked_at_ms,
        )

    return list(map(movement, booked))


def write_off_changes(connection: sa.Connection, start_ms: int, end_ms: int) -> list[WriteOffChange]:
    """Each write-off, undoing and restoring that is booked in a span. Their sum is the span's net bad debt."""
    query = (
        sa.select(write_offs, events.c.kind.label("cause"), events.c.reason)
        .join(events, events.c.position == write_offs.c.event_position)
        .where(write_offs.c.booked_at_ms >= start_ms, write_offs.c.booked_at_ms < end_ms)
        .order_by(write_offs.c.event_position, write_offs.c.number)
    )
    return [WriteOffChange(**row) for row in connection.execute(query).mappings()]
