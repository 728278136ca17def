"""Checks of plans' terms, lots and the balances that are cached for them."""

from collections import Counter
from collections.abc import Iterator

import sqlalchemy as sa

from metering.billing.periods import closed_periods
from metering.billing.tables import invoices
from metering.billing.terms import term_entries
from metering.core.money import format_nanos
from metering.core.times import format_time, month_of
from metering.credits.history import CAN_END, read_activity
from metering.credits.lots import NEVER_MS
from metering.credits.spans import span_of
from metering.credits.standing import Replay, standing_of
from metering.credits.tables import cached_balances, credits, lot_events, usage_spans
from metering.db import exact_sum
from metering.ledger.archived import archives_in
from metering.ledger.entries import IS_REQUEST
from metering.ledger.owners import quarter_hour
from metering.ledger.posting import Ledger
from metering.ledger.rollups.calendar import QUARTER_HOUR_MS
from metering.ledger.tables import IS_ADJUSTMENT_OR_NOTE, entries
from metering.plans.tables import subscriptions
from metering.plans.terms import TERMS


def plan_terms(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each closed month has the terms that its plans and its usage give, and no others."""
    months = [period.month for period in closed_periods(connection, ledger.zone)]
    due = {each.record_id: each.amount_nanos for each in term_entries(connection, months, ledger.zone)}
    query = sa.select(entries.c.record_id, entries.c.amount_nanos).filter_by(kind="adjustment")
    booked = dict(connection.execute(query.where(IS_ADJUSTMENT_OR_NOTE, entries.c.category.in_(TERMS))).all())
    for name in sorted({*due, *booked}, key=str):
        if due.get(name) != booked.get(name):
            yield (
                f"{name} is booked at {format_nanos(booked.get(name) or 0)}, "
                f"but the plan gives {format_nanos(due.get(name) or 0)}."
            )


def usage_by_span(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """The usage between a customer's changes of plan and expiries is the sum of its entries."""
    archived = {each.start_ms for each in archives_in(connection)}
    for row in connection.execute(cached_balances.select()).all():
        spans = sa.select(*usage_spans.c["month_ms", "start_ms", "amount_nanos"]).filter_by(customer_id=row.customer_id)
        stored = {(month_ms, start_ms): nanos for month_ms, start_ms, nanos in connection.execute(spans)}
        started = entries.c.started_at_ms
        # An expiry may fall within a quarter hour, and the rest of that quarter hour is then a group of its own.
        within = [
            (started.between(at, at - at % QUARTER_HOUR_MS + QUARTER_HOUR_MS - 1), at) for at in row.boundaries_ms
        ]
        start = sa.case(*reversed(within), else_=quarter_hour(started)) if within else quarter_hour(started)
        query = sa.select(start, quarter_hour(entries.c.booked_at_ms), exact_sum(entries.c.amount_nanos))
        query = query.where(
            entries.c.customer_id == row.customer_id, entries.c.booked_at_ms >= row.since_ms, IS_REQUEST
        )
        summed: Counter[tuple[int, int]] = Counter()
        for started_ms, booked_ms, nanos in connection.execute(query.group_by(sa.text("1, 2"))):
            summed[span_of(row.boundaries_ms, started_ms, booked_ms, ledger.zone)] += nanos
        for span in sorted({*stored, *summed}):
            if span[0] != span[1] and span[0] not in archived and stored.get(span, 0) != summed[span]:
                yield (
                    f'"{row.customer_id}" has {format_nanos(stored.get(span, 0))} of usage from {format_time(span[1])} '
                    f"in {month_of(span[0], ledger.zone)}, but its entries add up to {format_nanos(summed[span])}."
                )


def lots(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each cached balance follows from the lots and terms, and no invoice has used credit that had expired."""
    cached = {row.customer_id: row for row in connection.execute(cached_balances.select())}
    owners = sa.select(subscriptions.c.customer_id).union(
        sa.select(lot_events.c.customer_id), sa.select(credits.c.customer_id).where(CAN_END)
    )
    for customer_id in sorted({*connection.scalars(owners), *cached}):
        activity, row = read_activity(connection, customer_id), cached.get(customer_id)
        if row is None or row.boundaries_ms != activity.boundaries_ms:
            yield f'The cached balance of "{customer_id}" lacks one of its changes of plan or expiries.'
        # A figure from a month that is closed by now is out of date, and nothing reads it.
        elif row.from_ms >= activity.closed_until_ms and row.balance_nanos != (
            nanos := standing_of(activity, row.from_ms).balance_nanos
        ):
            yield (
                f'The cached balance of "{customer_id}" is {format_nanos(row.balance_nanos)}, '
                f"but its lots and terms give {format_nanos(nanos)}."
            )
        replay = Replay(activity, NEVER_MS, rounded=True)
        used = {each.month_ms: each.credit_nanos for each in activity.settlements if not each.is_note}
        for month in replay.months_until(max(used)) if used else ():
            replay.charge(*month)
            payable = replay.lots.drawn_nanos + sum(replay.lots.remaining.values()) - replay.lots.unusable_nanos()
            payable -= min(replay.lots.owed_nanos, 0)
            if (excess := used.get(month[0], 0) - max(payable, 0)) > 0:
                yield (
                    f'The invoice of "{customer_id}" for {month_of(month[0], ledger.zone)} has used '
                    f"{format_nanos(excess)} more credit than its lots could pay."
                )
            replay.end(*month)


def credit_invoices(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each credit invoice has its lot, and each of its credit notes has lowered that lot."""
    rows = connection.execute(credits.select().where(credits.c.invoice.is_not(None)))
    booked = {
        row.invoice: (
            row.customer_id,
            row.lot_id or row.id,
            -row.amount_nanos if row.kind == "refund" else row.amount_nanos,
            month_of(row.booked_at_ms, ledger.zone),
        )
        for row in rows
    }
    stated = sa.select(*invoices.c["number", "customer_id", "credit_id", "subtotal_nanos", "period"])
    for number, *figures in connection.execute(stated.where(invoices.c.credit_id.is_not(None))):
        if booked.pop(number, None) != tuple(figures):
            yield f"{number} differs from its credit in customer, lot, amount or month."
    for number, (customer_id, *_) in booked.items():
        yield f'The credit of "{customer_id}" has moved for {number}, which sells or lowers no lot.'


checks = [plan_terms, usage_by_span, lots, credit_invoices]
