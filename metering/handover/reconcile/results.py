"""The outcome of a reconciliation, and its form in JSON."""

from collections.abc import Iterable
from datetime import date
from itertools import groupby
from operator import attrgetter

import msgspec

from metering.handover.reconcile.gap import CAUSES, Cause
from metering.handover.reconcile.scope import Scope
from metering.money import format_nanos

LABELS: dict[Cause, str] = {
    "rate": "Another rate",
    "estimated": "Estimated or unknown requests",
    "unpriced": "Unpriced models",
    "bypass": "Traffic that bypassed the proxy",
    "unexplained": "Unexplained",
}
REMEDIES: dict[Cause, str] = {
    "rate": "Add the right cost price and rerate, or book the difference.",
    "estimated": 'Book it. With on_disconnect = "drain", cancelled streams are billed by the provider\'s counts.',
    "unpriced": "Add a cost price and rerate.",
    "bypass": "Find who holds the provider's key. Import that usage as events, or book the difference.",
    "unexplained": "Look at the days and models, or book it if it is small.",
}


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """One model on one day, or a sum of such rows, which has no `day`."""

    day: date | None
    model: str
    """Empty for a cost that the statement gives to no model."""
    provider_nanos: int
    ledger_nanos: int
    parts: dict[Cause, int]

    @property
    def gap_nanos(self) -> int:
        return self.provider_nanos - self.ledger_nanos


class Reconciliation(msgspec.Struct, frozen=True, kw_only=True):
    """Amounts are in `currency`, the provider's. A positive gap means that the provider charges more."""

    period: str
    scope: Scope
    currency: str
    days: tuple[date, ...]
    """The UTC days that were compared."""
    complete: bool
    """Whether those include every day of the month on which the ledger has a request."""
    has_costs: bool
    """If not, the provider's figures are its tokens at our rates."""
    rows: tuple[Row, ...]
    booked: dict[Cause, int]
    """What has been accepted and booked for this month already."""
    notes: tuple[str, ...]

    @property
    def total(self) -> Row:
        return sum_rows(self.rows, "")

    @property
    def by_model(self) -> list[Row]:
        model_of = attrgetter("model")
        return [sum_rows(rows, model) for model, rows in groupby(sorted(self.rows, key=model_of), model_of)]

    @property
    def open(self) -> dict[Cause, int]:
        parts = self.total.parts
        return {cause: parts[cause] - self.booked[cause] for cause in CAUSES}


def sum_rows(rows: Iterable[Row], model: str) -> Row:
    found = list(rows)
    return Row(
        day=None,
        model=model,
        provider_nanos=sum(row.provider_nanos for row in found),
        ledger_nanos=sum(row.ledger_nanos for row in found),
        parts={cause: sum(row.parts[cause] for row in found) for cause in CAUSES},
    )


class RowView(msgspec.Struct, frozen=True):
    day: date | None
    model: str | None
    provider_cost: str
    ledger_cost: str
    gap: str
    parts: dict[Cause, str]


class ReconciliationView(msgspec.Struct, frozen=True, kw_only=True):
    period: str
    scope: str
    currency: str
    first_day: date
    last_day: date
    complete: bool
    has_costs: bool
    provider_cost: str
    ledger_cost: str
    gap: str
    parts: dict[Cause, str]
    booked: dict[Cause, str]
    open: str
    notes: tuple[str, ...]
    models: list[RowView]
    days: list[RowView]


def view_of(result: Reconciliation) -> ReconciliationView:
    total = _row_view(result.total)
    return ReconciliationView(
        period=result.period,
        scope=result.scope.name,
        currency=result.currency,
        first_day=result.days[0],
        last_day=result.days[-1],
        complete=result.complete,
        has_costs=result.has_costs,
        provider_cost=total.provider_cost,
        ledger_cost=total.ledger_cost,
        gap=total.gap,
        parts=total.parts,
        booked=_formatted(result.booked),
        open=format_nanos(sum(result.open.values())),
        notes=result.notes,
        models=[_row_view(row) for row in result.by_model],
        days=[_row_view(row) for row in result.rows],
    )


def _row_view(row: Row) -> RowView:
    amounts = format_nanos(row.provider_nanos), format_nanos(row.ledger_nanos), format_nanos(row.gap_nanos)
    return RowView(row.day, row.model or None, *amounts, _formatted(row.parts))


def _formatted(parts: dict[Cause, int]) -> dict[Cause, str]:
    return {cause: format_nanos(nanos) for cause, nanos in parts.items()}
