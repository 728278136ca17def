"""Reads what decides customers' credit. The rows grow with months, lots and adjustments, and never with requests."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import Any, Protocol
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from metering.core.times import bounds, month_bounds, now_ms
from metering.credits.lots import NEVER_MS, Lot
from metering.credits.movements import read_months
from metering.credits.standing import Activity, Loss, Refund, Settlement, Standing, losses_of, standing_of
from metering.credits.tables import balance_months, credits, lot_events, usage_spans
from metering.db import Nanos
from metering.db.bulk import lookup_batches
from metering.ledger.rollups.calendar import cached_bounds
from metering.ledger.tables import IS_ADJUSTMENT_OR_NOTE, books, entries
from metering.plans.due import Due, UsageByMonth, terms_due
from metering.plans.schedule import Schedule
from metering.plans.store import read_schedules
from metering.plans.terms import TERMS

CAN_END = credits.c.expires_at_ms.is_not(None) | credits.c.credit_on.is_not(None)
"""The lots that expire, or that depend on a credit invoice."""

_IDS = sa.bindparam("ids", type_=sa.Text, expanding=True)
_SINCE = sa.bindparam("since_ms", type_=sa.BigInteger)
_FIGURES = ("exact_nanos", "subtotal_nanos", "fee_nanos", "credit_applied_nanos", "grants_applied_nanos")
# `billing` owns this table, and builds on this package.
_invoices = sa.table(
    "invoices",
    *(sa.column(name) for name in ("position", "customer_id", "period", "kind", "credit_id")),
    *(sa.column(name, Nanos) for name in _FIGURES),
)
_DOCUMENTS = (
    _invoices.select()
    .where(_invoices.c.customer_id.in_(_IDS), _invoices.c.credit_id.is_(None))
    .order_by(_invoices.c.position)
)
_CREDITS = credits.select().where(credits.c.customer_id.in_(_IDS), ~credits.c.from_invoice).order_by(credits.c.number)
_EVENTS = lot_events.select().where(lot_events.c.customer_id.in_(_IDS)).order_by(lot_events.c.number)
_TOTALS = sa.select(balance_months.c.customer_id, balance_months.c.start_ms, balance_months.c.used_nanos).where(
    balance_months.c.customer_id.in_(_IDS), balance_months.c.start_ms >= _SINCE
)
_SPANS = usage_spans.select().where(usage_spans.c.customer_id.in_(_IDS), usage_spans.c.month_ms >= _SINCE)
_ADJUSTMENTS = sa.select(*entries.c["customer_id", "booked_at_ms", "amount_nanos", "kind", "category"]).where(
    entries.c.customer_id.in_(_IDS), entries.c.booked_at_ms >= _SINCE, IS_ADJUSTMENT_OR_NOTE
)
_BOOKS = sa.select(books.c.timezone, books.c.currency, books.c.closed_until_ms)

_Row = sa.Row[*tuple[Any, ...]]


class Document(Protocol):
    """An invoice or a credit note, or its draft."""

    @property
    def period(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def exact_nanos(self) -> int: ...
    @property
    def subtotal_nanos(self) -> int: ...
    @property
    def fee_nanos(self) -> int: ...
    @property
    def credit_applied_nanos(self) -> int: ...
    @property
    def grants_applied_nanos(self) -> int: ...


def settlement_of(document: Document, zone: tzinfo) -> Settlement:
    net = document.subtotal_nanos - document.credit_applied_nanos
    return Settlement(
        month_ms=month_bounds(document.period, zone)[0],
        is_note=document.kind == "credit_note",
        credit_nanos=document.credit_applied_nanos,
        grants_nanos=document.grants_applied_nanos,
        money_nanos=net - document.fee_nanos,
        unrounded_nanos=None if net or document.fee_nanos else document.exact_nanos,
    )


def read_activities(connection: sa.Connection, customer_ids: Collection[str]) -> dict[str, Activity]:
    if not customer_ids:
        return {}
    timezone, currency, closed_until_ms = connection.execute(_BOOKS).one()
    zone = ZoneInfo(timezone)
    months, schedules = read_months(connection, customer_ids), read_schedules(connection, customer_ids)
    adjustments, given, events, documents = (
        _rows(connection, query, customer_ids) for query in (_ADJUSTMENTS, _CREDITS, _EVENTS, _DOCUMENTS)
    )
    usage = _usage(connection, customer_ids, adjustments, zone)
    return {
        id: Activity(
            zone=zone,
            currency=currency,
            closed_until_ms=closed_until_ms,
            months=months[id],
            schedule=schedules.get(id, Schedule()),
            usage=usage[id],
            adjustments=[
                (row.booked_at_ms, row.amount_nanos)
                for row in adjustments[id]
                if row.kind == "adjustment" and row.category not in TERMS
            ],
            lots=list(_lots(given[id], events[id])),
            refunds=[
                Refund(row.booked_at_ms, row.amount_nanos, row.lot_id) for row in given[id] if row.kind == "refund"
            ],
            settlements=[settlement_of(row, zone) for row in documents[id]],
        )
        for id in customer_ids
    }


def read_activity(connection: sa.Connection, customer_id: str) -> Activity:
    return read_activities(connection, [customer_id])[customer_id]


def read_standings(connection: sa.Connection, customer_ids: Collection[str]) -> dict[str, Standing]:
    at_ms = now_ms()
    return {id: standing_of(each, at_ms) for id, each in read_activities(connection, customer_ids).items()}


def read_standing(connection: sa.Connection, customer_id: str) -> Standing:
    return read_standings(connection, [customer_id])[customer_id]


def read_terms(
    connection: sa.Connection, months_ms: Sequence[int], customer_ids: Collection[str] | None = None
) -> dict[str, list[list[Due]]]:
    """For each customer with a subscription, what the close of each of these months books."""
    if not months_ms or not (schedules := read_schedules(connection, customer_ids)):
        return {}
    timezone, currency, _ = connection.execute(_BOOKS).one()
    zone, since_ms = ZoneInfo(timezone), min(months_ms)
    spans = (row.start_ms for rows in _rows(connection, _SPANS, schedules, since_ms).values() for row in rows)
    since_ms = bounds("month", min([since_ms, *filter(None, spans)]), zone)[0]
    usage = _usage(connection, schedules, _rows(connection, _ADJUSTMENTS, schedules, since_ms), zone, since_ms)
    return {
        id: [terms_due(schedule, usage[id], month_ms, zone, currency) for month_ms in months_ms]
        for id, schedule in sorted(schedules.items())
    }


def lot_losses(connection: sa.Connection, zone: tzinfo, month: str) -> list[Loss]:
    """By customer. They are final once the month is invoiced."""
    start_ms, end_ms = month_bounds(month, zone)
    can_be_lost = (credits.c.expires_at_ms < end_ms) | credits.c.invoice.is_not(None)
    owners = sa.select(credits.c.customer_id).filter_by(kind="purchase").where(can_be_lost).distinct()
    activities = read_activities(connection, sorted(connection.scalars(owners.where(credits.c.booked_at_ms < end_ms))))
    return [loss for id, each in activities.items() for loss in losses_of(id, each, start_ms, now_ms())]


def _rows(
    connection: sa.Connection, query: sa.Executable, customer_ids: Collection[str], since_ms: int = 0
) -> Mapping[str, list[_Row]]:
    rows: defaultdict[str, list[_Row]] = defaultdict(list)
    for ids in lookup_batches(list(customer_ids)):
        for row in connection.execute(query, {"ids": ids, "since_ms": since_ms}):
            rows[row.customer_id].append(row)
    return rows


def _usage(
    connection: sa.Connection,
    customer_ids: Collection[str],
    adjustments: Mapping[str, list[_Row]],
    zone: tzinfo,
    since_ms: int = 0,
) -> dict[str, UsageByMonth]:
    """A month's first span is what its other spans, adjustments and credit notes leave of its total."""
    totals, spans = (_rows(connection, query, customer_ids, since_ms) for query in (_TOTALS, _SPANS))
    found: dict[str, UsageByMonth] = {}
    for id in customer_ids:
        usage: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for _, month_ms, nanos in totals[id]:
            usage[month_ms][month_ms] = nanos
        for _, month_ms, start_ms, nanos in spans[id]:
            usage[month_ms][month_ms] -= nanos
            usage[month_ms][start_ms] = nanos
        for row in adjustments[id]:
            if row.category != "plan_fee":
                month_ms = cached_bounds("month", row.booked_at_ms, zone)[0]
                usage[month_ms][month_ms] -= row.amount_nanos
        found[id] = dict(usage)
    return found


def _lots(given: Sequence[_Row], events: Sequence[_Row]) -> Iterator[Lot]:
    by_lot: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
    for event in events:
        by_lot[event.credit_id].append((event.at_ms, event.kind))
    for row in given:
        if row.kind != "refund":
            yield Lot(
                id=row.id,
                is_grant=row.kind == "grant",
                amount_nanos=row.amount_nanos,
                booked_at_ms=row.booked_at_ms,
                expires_at_ms=row.expires_at_ms or NEVER_MS,
                voided_at_ms=next((at_ms for at_ms, kind in by_lot[row.id] if kind == "void"), NEVER_MS),
                credit_on=row.credit_on,
                statuses=tuple(event for event in by_lot[row.id] if event[1] not in ("void", "expiry_announced")),
            )
