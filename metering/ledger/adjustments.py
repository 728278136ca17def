"""Amounts that are booked by hand: fees, goodwill, and true-ups to a provider's bill."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import Literal

import msgspec

from metering.accounts import get_customer, get_key
from metering.core.errors import Conflict, Invalid
from metering.core.money import parse_amount
from metering.core.text import MAX_REASON_CHARS, check_text
from metering.core.times import bounds, format_time, month_of, now_ms, parse_time
from metering.ledger.entries import Entry, entry_of
from metering.ledger.posting import LedgerTransaction
from metering.ledger.tables import entries

Category = Literal["fee", "goodwill", "true_up"]

_COMPARED = ("customer_id", "key_id", "amount_nanos", "cost_nanos", "reason", "category", "upstream", "model")


class Adjustment(msgspec.Struct, frozen=True, kw_only=True):
    """A positive amount charges the customer. A cost with no amount changes only our margin."""

    id: str | None = None
    """Makes it idempotent."""
    customer_id: str
    amount_nanos: int = 0
    cost_nanos: int | None = None
    reason: str
    category: Category | None = None
    key_id: str | None = None
    upstream: str | None = None
    model: str | None = None
    booked_at_ms: int | None = None
    """In an open month. By default now."""


class NewAdjustment(msgspec.Struct, frozen=True, kw_only=True):
    """`id` makes it idempotent. A positive `amount` charges the customer, and a negative one gives back."""

    id: str | None = None
    customer_id: str
    amount: str
    reason: str
    category: Category | None = None
    key_id: str | None = None
    cost: str | None = None
    booked_at: str | None = None


def post_new_adjustment(txn: LedgerTransaction, new: NewAdjustment) -> tuple[Entry, bool]:
    """`post_adjustment`, from the text that a user gave."""
    adjustment = Adjustment(
        id=new.id,
        customer_id=new.customer_id,
        amount_nanos=parse_amount(new.amount, "amount"),
        cost_nanos=None if new.cost is None else parse_amount(new.cost, "cost"),
        reason=new.reason,
        category=new.category,
        key_id=new.key_id,
        booked_at_ms=None if new.booked_at is None else _booking_time(new.booked_at, txn.ledger.zone),
    )
    return post_adjustment(txn, adjustment)


def _booking_time(text: str, zone: tzinfo) -> int:
    """An entry cannot be taken back, and one with a mistyped year would count against a balance but never be billed."""
    at_ms, next_month_ms = parse_time(text, "booked_at", zone), bounds("month", now_ms(), zone)[1]
    if at_ms >= bounds("month", next_month_ms, zone)[1]:
        raise Invalid(
            f"booked_at: {month_of(at_ms, zone)} is too far in the future. "
            f"Book it in {month_of(next_month_ms, zone)} or earlier, or leave it out to book it now."
        )
    return at_ms


def post_adjustment(txn: LedgerTransaction, adjustment: Adjustment) -> tuple[Entry, bool]:
    """The entry, and whether it is new. It calls `books.post`, so it must be the transaction's only posting."""
    return post_adjustments(txn, [adjustment])[0]


def post_adjustments(txn: LedgerTransaction, adjustments: Sequence[Adjustment]) -> list[tuple[Entry, bool]]:
    """Several with different ids, all or none."""
    drafts = [_entry(txn, adjustment) for adjustment in adjustments]
    earlier = [_earlier(txn, adjustment, draft) for adjustment, draft in zip(adjustments, drafts, strict=True)]
    posted = iter(txn.post([draft for draft, known in zip(drafts, earlier, strict=True) if known is None]))
    return [(next(posted), True) if known is None else (known, False) for known in earlier]


def _entry(txn: LedgerTransaction, adjustment: Adjustment) -> Entry:
    customer = get_customer(txn.connection, adjustment.customer_id)
    if adjustment.key_id is not None and get_key(txn.connection, adjustment.key_id).customer_id != customer.id:
        raise Invalid(f'key_id: that key does not belong to the customer "{customer.id}".')
    if not adjustment.amount_nanos and not adjustment.cost_nanos:
        raise Invalid("An adjustment needs an amount or a cost other than zero.")
    if not check_text(adjustment.reason, "reason", max_chars=MAX_REASON_CHARS).strip():
        raise Invalid("reason is empty.")
    at_ms = now_ms()
    return Entry(
        kind="adjustment",
        record_id=None if adjustment.id is None else f"adjustment:{check_text(adjustment.id, 'id')}",
        customer_id=customer.id,
        key_id=adjustment.key_id,
        upstream=adjustment.upstream,
        model=adjustment.model,
        started_at_ms=at_ms if adjustment.booked_at_ms is None else adjustment.booked_at_ms,
        settled_at_ms=at_ms,
        cost_nanos=adjustment.cost_nanos or 0,
        amount_nanos=adjustment.amount_nanos,
        reason=adjustment.reason,
        category=adjustment.category,
    )


def _earlier(txn: LedgerTransaction, adjustment: Adjustment, draft: Entry) -> Entry | None:
    """The entry that this one repeats. A repeat is answered even after its month has closed; a new one is not."""
    same_id = entries.select().where(entries.c.record_id == draft.record_id)
    if row := draft.record_id and txn.connection.execute(same_id).first():
        known = entry_of(row)
        differing = [name for name in _COMPARED if getattr(known, name) != getattr(draft, name)]
        # One that was given no time was booked at the moment it was written.
        if known.started_at_ms != (known.settled_at_ms if adjustment.booked_at_ms is None else draft.started_at_ms):
            differing.append("booked_at")
        if differing:
            names = ", ".join(name.removesuffix("_nanos") for name in differing)
            raise Conflict(
                f'The adjustment "{adjustment.id}" is entry {known.id}, and differs in {names}. Use a new id.'
            )
        return known
    if adjustment.booked_at_ms is not None and adjustment.booked_at_ms < txn.closed_until_ms:
        opens = format_time(txn.closed_until_ms)
        raise Conflict(f"booked_at is in a closed month. Book it at {opens} or later.", "period_closed")
    return None
