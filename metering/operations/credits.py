"""Purchases, grants and refunds of prepaid credit, and voiding a grant."""

import secrets
from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from metering.billing.periods import closed_until_ms
from metering.core.errors import Conflict, Invalid
from metering.core.money import parse_amount
from metering.core.text import MAX_REASON_CHARS, check_text
from metering.core.times import now_ms, parse_time
from metering.credits import credits
from metering.credits.credits import Credit, CreditKind
from metering.credits.history import read_standing
from metering.credits.views import CreditView, credit_view
from metering.ledger.posting import Ledger
from metering.operations.bookings import preview_credit, preview_void
from metering.operations.inputs import BookedAt, IdempotencyKey
from metering.operations.runner import Context, Preview, operation

ExpiresAt = Annotated[str, Meta(description="It pays for nothing that starts from then on. A date means its start.")]


class NewCredit(msgspec.Struct, frozen=True, kw_only=True):
    """The `id` is unique within the customer. `alert_below` is by default a fifth of the balance after this credit."""

    id: IdempotencyKey | None = None
    kind: Annotated[CreditKind, Meta(description="A grant is free, and cannot be refunded.")]
    amount: Annotated[str, Meta(description='Positive and before tax, such as "100.00".')]
    reason: Annotated[str, Meta(description="Such as the payment's reference.")] | None = None
    booked_at: BookedAt | None = None
    alert_below: Annotated[str, Meta(description="The balance at which `balance.low` is announced.")] | None = None
    expires_at: ExpiresAt | None = None


@operation("credits add", "POST /customers/{id}/credits", creates=True)
def add_credit(context: Context, id: str, body: NewCredit) -> CreditView:
    """Record a purchase, a grant or a refund of credit."""
    credit, booked_at_ms = parsed_credit(context.ledger, id, body)
    context.warnings += _preview(context.ledger, context.txn.connection, credit, booked_at_ms).warnings
    return _view(context.ledger, context.connection, credits.add_credit(context.txn, credit, booked_at_ms))


@add_credit.on_preview
def _(ledger: Ledger, id: str, body: NewCredit) -> Preview:
    with ledger.db.read() as connection:
        if _earlier_credit(ledger, connection, id, body):
            return Preview()
        return _preview(ledger, connection, *parsed_credit(ledger, id, body))


def _preview(ledger: Ledger, connection: sa.Connection, credit: Credit, booked_at_ms: int | None) -> Preview:
    checked = credits.checked_credit(connection, ledger, closed_until_ms(connection), credit, booked_at_ms)
    return preview_credit(connection, ledger, checked)


def _earlier_credit(ledger: Ledger, connection: sa.Connection, id: str, body: NewCredit) -> CreditView | None:
    known = known_credit(connection, *parsed_credit(ledger, id, body))
    return _view(ledger, connection, known) if known else None


add_credit.on_replay(_earlier_credit)


@operation("credits void", "POST /customers/{id}/credits/{credit_id}/void")
def void_credit(context: Context, id: str, credit_id: str) -> CreditView:
    """Let what is left of a grant expire now. It is idempotent."""
    context.warnings += preview_void(context.txn.connection, context.ledger, id, credit_id).warnings
    credits.void_grant(context.txn, id, credit_id)
    grant = credits.find_credit(context.connection, id, credit_id, from_invoice=False)
    assert grant
    return _view(context.ledger, context.connection, grant)


@void_credit.on_preview
def _(ledger: Ledger, id: str, credit_id: str) -> Preview:
    with ledger.db.read() as connection:
        return preview_void(connection, ledger, id, credit_id)


def _view(ledger: Ledger, connection: sa.Connection, credit: Credit) -> CreditView:
    return credit_view(credit, read_standing(connection, credit.customer_id), ledger.currency)


def known_credit(connection: sa.Connection, new: Credit, booked_at_ms: int | None) -> Credit | None:
    """The credit that already has this id. Raises `Conflict` if it differs."""
    known = credits.find_credit(connection, new.customer_id, new.id, from_invoice=False)
    if known and (
        (known.kind, known.amount_nanos, known.reason) != (new.kind, new.amount_nanos, new.reason)
        or (known.expires_at_ms, known.credit_on) != (new.expires_at_ms, new.credit_on)
        or booked_at_ms not in (None, known.booked_at_ms)
        or new.alert_below_nanos not in (None, known.alert_below_nanos)
    ):
        raise Conflict(f'The credit "{new.id}" exists with other content. Give this one an id of its own.')
    return known


def parsed_credit(ledger: Ledger, customer_id: str, new: NewCredit) -> tuple[Credit, int | None]:
    """The credit, and the time at which to book it if one was given."""
    credit = Credit(
        id=f"crd_{secrets.token_hex(12)}" if new.id is None else check_text(new.id, "id"),
        customer_id=check_text(customer_id, "customer_id"),
        kind=new.kind,
        amount_nanos=parse_amount(new.amount, "amount"),
        reason=new.reason and check_text(new.reason, "reason", max_chars=MAX_REASON_CHARS),
        alert_below_nanos=None if new.alert_below is None else parse_amount(new.alert_below, "alert_below"),
        booked_at_ms=0,
        created_at_ms=now_ms(),
        expires_at_ms=None if new.expires_at is None else parse_time(new.expires_at, "expires_at", ledger.zone),
    )
    if credit.amount_nanos <= 0:
        raise Invalid('amount must be above zero. To take credit back, use the kind "refund".')
    if credit.alert_below_nanos is not None and (new.kind == "refund" or credit.alert_below_nanos < 0):
        raise Invalid("alert_below goes with a purchase or a grant, and cannot be negative.")
    if credit.expires_at_ms is not None and new.kind == "refund":
        raise Invalid("expires_at goes with a purchase or a grant.")
    return credit, None if new.booked_at is None else parse_time(new.booked_at, "booked_at", ledger.zone)
