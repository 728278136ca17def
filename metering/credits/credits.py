"""Purchases, grants and refunds of credit, and what invoices settle in money. They are only ever added."""

from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts import get_customer
from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.money import format_nanos
from metering.core.search import matching
from metering.core.text import check_text
from metering.core.times import bounds, format_time, month_of, now_ms
from metering.credits import balances, cache, low_balance, movements
from metering.credits.history import read_standing
from metering.credits.lots import InvoiceStatus, Lot
from metering.credits.standing import Standing
from metering.credits.tables import credits, lot_events
from metering.db import changed
from metering.ledger import owners
from metering.ledger.posting import Ledger, LedgerTransaction

CreditKind = Literal["purchase", "grant", "refund"]

MOVEMENT_BY_KIND = {
    "purchase": "bought_nanos",
    "grant": "granted_nanos",
    "refund": "refunded_nanos",
    "billed": "billed_nanos",
}
LOW_PERCENT = 20
_CLOCK_SKEW_MS = 60_000


class Credit(msgspec.Struct, frozen=True, kw_only=True):
    """One row of `credits`."""

    number: int = 0
    id: str
    customer_id: str
    kind: CreditKind | Literal["billed"]
    amount_nanos: int
    """Positive, also for a refund. Only a billed amount can be negative."""
    reason: str | None
    alert_below_nanos: int | None = None
    """After a purchase or a grant: the balance at which `balance.low` is announced."""
    booked_at_ms: int
    created_at_ms: int
    from_invoice: bool = False
    expires_at_ms: int | None = None
    invoice: str | None = None
    """The number of the credit invoice that sold this lot, or of the credit note that made this refund."""
    credit_on: Literal["payment", "issue"] | None = None
    """From when the lot of a credit invoice can be used."""
    lot_id: str | None = None
    """The lot that a credit note's refund lowers."""

    def searched_text(self) -> str:
        return " ".join((self.id, self.kind, self.reason or "", format_nanos(self.amount_nanos)))


def add_credit(txn: LedgerTransaction, credit: Credit, booked_at_ms: int | None) -> Credit:
    """Books a purchase, a grant or a refund, by default now."""
    owners.lock(txn.connection, [("customer", credit.customer_id)])
    credit = checked_credit(txn.connection, txn.ledger, txn.closed_until_ms, credit, booked_at_ms)
    if credit.kind != "refund":
        if credit.alert_below_nanos is None:
            left = balances.balance_of(txn.connection, credit.customer_id).before_holds_nanos + credit.amount_nanos
            credit = replace(credit, alert_below_nanos=max(left, 0) * LOW_PERCENT // 100)
        changed(txn.connection, low_balance.LOW_MARKS)
    credit = _append(txn, credit)
    if credit.expires_at_ms or credit.credit_on:
        cache.track(txn, credit.customer_id)
    else:
        cache.refresh(txn, [credit.customer_id])
    return credit


def checked_credit(
    connection: sa.Connection, ledger: Ledger, closed_until_ms: int, credit: Credit, booked_at_ms: int | None
) -> Credit:
    """The credit with its booking time, unless it must be refused. Nothing is stored."""
    get_customer(connection, credit.customer_id)
    credit = replace(credit, booked_at_ms=_booking_time(ledger, closed_until_ms, booked_at_ms))
    if credit.kind == "refund" and not credit.lot_id:
        _check_refund(connection, ledger, closed_until_ms, credit)
    if credit.expires_at_ms is not None:
        _check_expiry(ledger, closed_until_ms, credit.expires_at_ms, credit.booked_at_ms)
    return credit


def voidable_lot(standing: Standing, customer_id: str, credit_id: str) -> Lot:
    lot = standing.lots_by_id.get(check_text(credit_id, "credit_id"))
    if lot is None:
        raise NotFound(f'The customer "{customer_id}" has no purchase or grant "{credit_id}".')
    if not lot.is_grant:
        way_out = "Write a credit note on its credit invoice" if lot.credit_on else "Book a refund"
        raise Conflict(f'"{credit_id}" was bought, and only a grant can be voided. {way_out} instead.')
    return lot


def void_grant(txn: LedgerTransaction, customer_id: str, credit_id: str) -> None:
    """Lets what is left of a grant expire now. It is idempotent."""
    owners.lock(txn.connection, [("customer", customer_id)])
    standing = read_standing(txn.connection, customer_id)
    if voidable_lot(standing, customer_id, credit_id).ends_at_ms > max(standing.at_ms, txn.closed_until_ms):
        _add_event(txn, customer_id, credit_id, "void", now_ms())


def set_lot_status(
    txn: LedgerTransaction, customer_id: str, credit_id: str, status: InvoiceStatus, since_ms: int
) -> None:
    """Records how a lot's credit invoice stands, from no earlier than its last change. It is idempotent."""
    own = sa.select(lot_events.c.kind, lot_events.c.at_ms).filter_by(customer_id=customer_id, credit_id=credit_id)
    latest = own.where(lot_events.c.kind != "expiry_announced").order_by(lot_events.c.number.desc()).limit(1)
    known, changed_at_ms = txn.connection.execute(latest).first() or ("unpaid", 0)
    if status != known:
        _add_event(txn, customer_id, credit_id, status, max(since_ms, changed_at_ms))


def _add_event(txn: LedgerTransaction, customer_id: str, credit_id: str, kind: str, at_ms: int) -> None:
    event = {"customer_id": customer_id, "credit_id": credit_id, "kind": kind}
    txn.connection.execute(lot_events.insert(), event | {"at_ms": max(at_ms, txn.closed_until_ms)})
    cache.track(txn, customer_id)


def list_credits(
    connection: sa.Connection,
    customer_id: str,
    *,
    billed: bool = False,
    after: int = 0,
    limit: int | None = None,
    search: str | None = None,
) -> list[Credit]:
    """Oldest first, after a `number`. With `billed`, what invoices settled in money is among them."""
    query = credits.select().where(credits.c.customer_id == customer_id, credits.c.number > after)
    if not billed:
        query = query.where(~credits.c.from_invoice)
    with connection.execute(query.order_by(credits.c.number).limit(None if search else limit)) as rows:
        return matching((Credit(**row) for row in rows.mappings()), Credit.searched_text, search, limit)


def find_credit(connection: sa.Connection, customer_id: str, credit_id: str, *, from_invoice: bool) -> Credit | None:
    query = credits.select().filter_by(customer_id=customer_id, id=credit_id, from_invoice=from_invoice)
    row = connection.execute(query).mappings().first()
    return Credit(**row) if row else None


def _booking_time(ledger: Ledger, closed_until_ms: int, wanted_ms: int | None) -> int:
    if wanted_ms is None:
        return max(now_ms(), closed_until_ms)
    if wanted_ms < closed_until_ms:
        raise Conflict(
            f"booked_at: {month_of(wanted_ms, ledger.zone)} is closed. "
            f"Book the credit at {format_time(closed_until_ms)} or later.",
            "period_closed",
        )
    if wanted_ms > now_ms() + _CLOCK_SKEW_MS:
        raise Invalid("booked_at is in the future, but credit can be used at once. Leave it out to book it now.")
    return wanted_ms


def _check_expiry(ledger: Ledger, closed_until_ms: int, expires_at_ms: int, booked_at_ms: int) -> None:
    if expires_at_ms < closed_until_ms:
        raise Conflict(
            f"expires_at: {month_of(expires_at_ms, ledger.zone)} is closed. Choose a later time.", "period_closed"
        )
    if expires_at_ms <= booked_at_ms:
        raise Invalid(
            f"expires_at must be after {format_time(booked_at_ms)}, when the credit is booked. "
            "A date means the start of that day."
        )


def _check_refund(connection: sa.Connection, ledger: Ledger, closed_until_ms: int, refund: Credit) -> None:
    customer_id = refund.customer_id
    balance = balances.balance_of(connection, customer_id)
    most, months = balance.refundable_nanos, balance.months
    if cache.cached_customers(connection, [customer_id]):
        end_ms = bounds("month", refund.booked_at_ms, ledger.zone)[1]
        standing = read_standing(connection, customer_id)
        most = standing.refundable_nanos(
            balance.held_nanos, lambda lot: lot.is_refundable and lot.booked_at_ms < end_ms
        )
    # A refund that is booked in the past must also be covered, in each month since, by what had been bought and what
    # the closed months had left of it. Otherwise the next invoice would bill the shortfall, with tax.
    paid_in, left = 0, sum(month.billed_nanos for month in months)
    for month in months:
        if month.start_ms > refund.booked_at_ms:
            most = min(most, paid_in, max(left, 0))
        paid_in += month.bought_nanos - month.refunded_nanos
        is_closed = month.start_ms < closed_until_ms
        left += month.credited_nanos - (month.used_nanos if is_closed else min(month.used_nanos, 0))
    if refund.amount_nanos > most:
        raise Conflict(
            f"At most {format_nanos(most)} {ledger.currency} can be refunded: that is what is left of the credit "
            f'that "{customer_id}" had bought by then. Grants, and money held for open requests, cannot be refunded, '
            "and the lot of a credit invoice only by a credit note.",
            "refund_too_large",
        )


def _append(txn: LedgerTransaction, credit: Credit) -> Credit:
    row = msgspec.structs.asdict(credit)
    del row["number"]
    number = txn.connection.execute(credits.insert().returning(credits.c.number), row).scalar_one()
    month_ms = bounds("month", credit.booked_at_ms, txn.ledger.zone)[0]
    movements.move(txn.connection, MOVEMENT_BY_KIND[credit.kind], {(credit.customer_id, month_ms): credit.amount_nanos})
    return replace(credit, number=number)
