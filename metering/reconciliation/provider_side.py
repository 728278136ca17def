"""The provider's side of a comparison: several statements joined into one month, by day and model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from fractions import Fraction

import msgspec

from metering.core.errors import Invalid
from metering.reconciliation.gap import Billed
from metering.reconciliation.statement import BATCH, TOKEN_UNITS, Line, Statement, family, fold, one_currency

_HALF_CENT = Fraction(1, 200)


class ProviderSide(msgspec.Struct, frozen=True):
    cells: dict[tuple[date, str], Billed]
    days: frozenset[date]
    """The days that can be compared: those with costs, or with counts if no statement has costs."""
    counted_days: frozenset[date]
    has_costs: bool
    units: tuple[str, ...]
    currency: str | None
    provider: str | None
    names: dict[str, str]
    """One full name for each family of models."""


def join(statements: Sequence[Statement], month_days: frozenset[date]) -> ProviderSide:
    sources = ", ".join(statement.source for statement in statements)
    providers = {statement.provider for statement in statements if statement.provider}
    if len(providers) > 1:
        raise Invalid(f"{sources} are from different providers. Reconcile one provider at a time.")
    _check_overlap(statements, month_days)
    costed = [statement for statement in statements if statement.has_costs]
    counted = [statement for statement in statements if any(line.counts is not None for line in statement.lines)]
    units = min((statement.units for statement in counted), key=len, default=TOKEN_UNITS)
    days, counted_days = _days(costed or statements) & month_days, _days(counted)

    cells: dict[tuple[date, str], Billed] = defaultdict(lambda: Billed(cost=Fraction(0) if costed else None))
    rows: dict[tuple[date, str], list[Line]] = defaultdict(list)
    names: dict[str, str] = {}
    # Batch usage is compared separately only where both its costs and its counts are given separately.
    batches = [_batches(group) for group in (costed, counted) if group]
    separate = set.intersection(*batches) if batches else set()
    for statement in statements:
        in_cents = all(line.cost is None or (line.cost * 100).denominator == 1 for line in statement.lines)
        for line in statement.lines:
            if line.day not in days:
                continue
            key = line.day, family(line.model)
            if line.batch and key in separate:
                key = line.day, key[1] + BATCH
            names[key[1]] = max(names.get(key[1], ""), line.model.lower())
            rows[key].append(line)
            cell = cells[key]
            if line.cost is not None:
                cell.cost = (cell.cost or 0) + line.cost
                cell.rounding += _HALF_CENT * in_cents
                if line.unit:
                    cell.unit_costs[fold(line.unit, units)] += line.cost
    for key, found in rows.items():
        _count(cells[key], found, units)
    currency = one_currency((statement.currency for statement in statements), sources)
    return ProviderSide(
        dict(cells), days, counted_days, bool(costed), units, currency, min(providers, default=None), names
    )


def _days(statements: Iterable[Statement]) -> frozenset[date]:
    return frozenset().union(*(statement.days for statement in statements))


def _batches(statements: Iterable[Statement]) -> set[tuple[date, str]]:
    return {(line.day, family(line.model)) for statement in statements for line in statement.lines if line.batch}


def _count(cell: Billed, rows: list[Line], units: Sequence[str]) -> None:
    counts = [pair for row in rows if row.counts is not None for pair in row.counts.items()]
    if counts:
        requests = [row.requests for row in rows if row.counts is not None]
        cell.requests = None if None in requests else sum(filter(None, requests))
    elif all(row.quantity is not None for row in rows):
        counts = [(row.unit or "", row.quantity or 0) for row in rows]
    else:
        return
    cell.counts = defaultdict(Fraction)
    for unit, count in counts:
        cell.counts[fold(unit, units)] += count


def _check_overlap(statements: Sequence[Statement], month_days: frozenset[date]) -> None:
    """Two statements that both give the same figure would count it twice."""
    given: dict[tuple[str, date], dict[str, int]] = defaultdict(dict)
    for place, statement in enumerate(statements):
        figures = {
            (figure, line.day, family(line.model))
            for line in statement.lines
            for figure, value in (("cost", line.cost), ("usage", line.counts))
            if value is not None and line.day in month_days
        }
        earlier = {key: dict(models) for key, models in given.items()}
        for figure, day, model in sorted(figures):
            others = earlier.get((figure, day), {})
            other = others.get(model, others.get("")) if model else min(others.values(), default=None)
            if other is not None:
                raise Invalid(
                    f"{statements[other].source} and {statement.source} both give the {figure} of "
                    f"{model or 'every model'} on {day}. Leave one out, or join them into one file if both count."
                )
            given[figure, day][model] = place
