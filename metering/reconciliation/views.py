"""A reconciliation as the API and the command line show it."""

from datetime import date

import msgspec

from metering.core.money import format_nanos
from metering.reconciliation.gap import Cause
from metering.reconciliation.results import Reconciliation, Row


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
