"""Booking an adjustment, and forgetting an end user."""

from datetime import tzinfo
from typing import Annotated, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import replace

from metering.billing.periods import closed_until_ms
from metering.billing.remainders import account_of, has_credit_notes
from metering.budgets.end_user_totals import end_user_id, has_totals
from metering.budgets.end_users import budgets_naming, forget_end_user
from metering.budgets.warnings import describe
from metering.core.errors import Invalid
from metering.core.money import format_decimal, parse_amount
from metering.core.phrases import counted
from metering.core.text import MAX_NAME_CHARS, check_text
from metering.core.times import bounds, month_of, now_ms, parse_time
from metering.db import Database
from metering.db.interning import digest
from metering.ledger.adjustments import Adjustment, Category, draft_adjustments, earlier_adjustment, post_adjustments
from metering.ledger.posting import Ledger
from metering.ledger.tables import end_users
from metering.operations.bookings import preview_adjustment
from metering.operations.inputs import BookedAt, IdempotencyKey
from metering.operations.runner import Context, Preview, operation
from metering.reports.filters import Filters
from metering.reports.usage import usage_report
from metering.reports.views import EntryView, entry_views

Direction = Annotated[Literal["charge", "credit"], Meta(description="What a positive amount does to the customer.")]


class NewAdjustment(msgspec.Struct, frozen=True, kw_only=True):
    id: IdempotencyKey | None = None
    customer_id: Annotated[str, Meta(description="Whose account it is booked to.")]
    amount: Annotated[str, Meta(description="Without a direction, positive charges and negative gives back.")]
    direction: Direction | None = None
    reason: Annotated[str, Meta(description="The customer sees it on the invoice.")]
    category: Category | None = None
    key_id: Annotated[str, Meta(description="The key that reports show it under.")] | None = None
    cost: Annotated[str, Meta(description="What it costs us.")] | None = None
    booked_at: BookedAt | None = None


class Forgotten(msgspec.Struct, frozen=True):
    """`forgotten` is false if the name was not known, or was forgotten already."""

    forgotten: bool


@operation("adjustments create", "POST /adjustments", creates=True)
def create_adjustment(context: Context, body: NewAdjustment) -> EntryView:
    """Book a fee, goodwill or a true-up."""
    adjustment = _parsed(body, context.ledger.zone)
    context.warnings += _preview(context.ledger, context.txn.connection, adjustment).warnings
    posted = post_adjustments(context.txn, [adjustment])
    return entry_views(context.connection, posted, context.ledger.currency, costs=True)[0]


@create_adjustment.on_replay
def _(ledger: Ledger, connection: sa.Connection, body: NewAdjustment) -> EntryView | None:
    known = earlier_adjustment(connection, _parsed(body, ledger.zone))
    return entry_views(connection, [known], ledger.currency, costs=True)[0] if known else None


@create_adjustment.on_preview
def _(ledger: Ledger, body: NewAdjustment) -> Preview:
    adjustment = _parsed(body, ledger.zone)
    with ledger.db.read() as connection:
        if body.id is not None and earlier_adjustment(connection, adjustment):
            return Preview()
        return _preview(ledger, connection, adjustment)


@operation("end-users forget", "DELETE /end-users/{name:path}")
def delete_end_user(context: Context, name: str) -> Forgotten:
    """Erase an end user's name. Entries keep their figures, and a budget for that end user alone is deleted.

    If the name comes again it is a new end user, who has spent nothing.
    """
    name = _as_stored(name)
    if context.ledger.db.is_sqlite:
        context.after_commit(lambda: _empty_log(context.ledger.db))
    erase = end_users.update().where(end_users.c.digest == digest(name)).values(digest=None, text=None)
    # The ledger is locked, because a writer that has just looked the name up relies on it until it commits.
    txn = context.txn
    context.warnings += _budget_warnings(context.ledger, txn.connection, name)
    if own := budgets_naming(txn.connection, name):
        owners = ({"id": each.id, "customer_id": each.customer_id, "key_id": each.key_id} for each in own)
        context.audit.details["deleted_budgets"] = list(owners)
    was_in_budgets = forget_end_user(txn, name)
    known = txn.connection.execute(erase).rowcount > 0 or was_in_budgets
    context.notes.append("The name is forgotten." if known else "No end user has that name, so nothing was changed.")
    return Forgotten(known)


@delete_end_user.on_preview
def _(ledger: Ledger, name: str) -> Preview:
    name = _as_stored(name)
    with ledger.db.read() as connection:
        warnings = _budget_warnings(ledger, connection, name)
        if end_user_id(connection, name) is None:
            return Preview(warnings=warnings)
        report = usage_report(ledger, Filters(end_user=name), ["customer_id"], connection=connection)
    return Preview(
        [
            f'The name "{name}" is erased for good from {counted(report.total.requests, "request")} of '
            f"{counted(len(report.rows), 'customer')}. Their figures stay, but the name no longer finds them.",
            "Backups, earlier exports and tags keep it.",
        ],
        warnings,
    )


def _budget_warnings(ledger: Ledger, connection: sa.Connection, name: str) -> list[str]:
    """They do not repeat the name."""
    warnings = [
        f"The end user's own {describe(replace(each, end_user=None), ledger.currency)} on the {each.owner[0]} "
        f"{each.owner[1]} is deleted, since it holds the name."
        for each in budgets_naming(connection, name)
    ]
    if has_totals(connection, name):
        warnings.append("If the name comes again, it starts from nothing under each budget for each end user.")
    return warnings


def _as_stored(end_user: str) -> str:
    """The proxy keeps only the start of a long name."""
    return check_text(end_user[:MAX_NAME_CHARS], "The end user's name")


def _preview(ledger: Ledger, connection: sa.Connection, adjustment: Adjustment) -> Preview:
    (entry,) = draft_adjustments(connection, closed_until_ms(connection), [adjustment])
    preview = preview_adjustment(connection, ledger, entry)
    if not has_credit_notes(connection, entry.customer_id):
        return preview
    if not (part := account_of(ledger, connection, entry.customer_id).part_to_charge_again(entry)):
        return preview
    taxed = (
        f"It charges again what went back twice on {part.number}, so it takes that invoice's tax rate of "
        f"{format_decimal(part.tax.percent)}%, whatever the customer's is now."
    )
    return replace(preview, effects=[preview.effects[0], taxed, *preview.effects[1:]])


def _parsed(new: NewAdjustment, zone: tzinfo) -> Adjustment:
    amount_nanos = parse_amount(new.amount, "amount")
    if new.direction and amount_nanos < 0:
        raise Invalid("amount cannot be negative, since the direction says who pays. Leave out the minus sign.")
    return Adjustment(
        id=new.id,
        customer_id=new.customer_id,
        amount_nanos=-amount_nanos if new.direction == "credit" else amount_nanos,
        cost_nanos=None if new.cost is None else parse_amount(new.cost, "cost"),
        reason=new.reason,
        category=new.category,
        key_id=new.key_id,
        booked_at_ms=None if new.booked_at is None else _booking_time(new.booked_at, zone),
    )


def _booking_time(text: str, zone: tzinfo) -> int:
    """An entry cannot be taken back, and one with a mistyped year would count against a balance but never be billed."""
    at_ms, next_month_ms = parse_time(text, "booked_at", zone), bounds("month", now_ms(), zone)[1]
    if at_ms >= bounds("month", next_month_ms, zone)[1]:
        raise Invalid(
            f"booked_at: {month_of(at_ms, zone)} is too far in the future. "
            f"Book it in {month_of(next_month_ms, zone)} or earlier, or leave it out to book it now."
        )
    return at_ms


def _empty_log(db: Database) -> None:
    """SQLite's file and its log hold the old pages until a checkpoint. Readers can put it off."""
    with db.engine.connect() as connection:
        # Writers wait while the checkpoint waits, so it gives up soon.
        connection.exec_driver_sql("PRAGMA busy_timeout = 500")
        try:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
        finally:
            connection.invalidate()
