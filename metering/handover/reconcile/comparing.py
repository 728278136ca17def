"""Sets a provider's statements beside the ledger for one month."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, date
from decimal import Decimal
from fractions import Fraction
from itertools import groupby

from metering.errors import Invalid
from metering.handover.reconcile.billed import ProviderSide, join
from metering.handover.reconcile.booking import booked_for
from metering.handover.reconcile.files import read_statement
from metering.handover.reconcile.gap import CAUSES, Billed, Cause, Recorded, Split, split
from metering.handover.reconcile.recorded import LedgerSide
from metering.handover.reconcile.results import Reconciliation, Row
from metering.handover.reconcile.scope import choose_scope
from metering.handover.reconcile.statement import BATCH, SEARCH_MODEL, Statement, days_between
from metering.ledger.books import Ledger
from metering.money import NANOS, format_nanos, to_nanos
from metering.times import month_bounds, to_datetime

MAX_FILES = 100
_NAMED_IN_A_NOTE = 8


def reconcile(
    ledger: Ledger,
    statements: Sequence[Statement],
    *,
    period: str | None = None,
    upstream: str | None = None,
    provider: str | None = None,
    currency: str | None = None,
) -> Reconciliation:
    """`period` is a UTC month, by default the statements' own. `currency` is for a file that names none."""
    stated_days = {day for statement in statements for day in statement.days}
    period = period or _only_month(stated_days)
    start_ms, end_ms = month_bounds(period, UTC)
    month_days = days_between(to_datetime(start_ms).date(), to_datetime(end_ms - 1).date())
    theirs = join(statements, month_days)
    if not theirs.days:
        raise Invalid(f"The statement has no day in {period}. It covers {_ranges(stated_days) or 'none'}.")
    scope = choose_scope(ledger, period, upstream, provider, theirs.provider)
    currency = _currency(ledger, theirs.currency, currency)
    ours = LedgerSide(ledger, scope, currency, theirs.units, SEARCH_MODEL in theirs.names, theirs.cells)
    recorded = ours.by_day_and_model(period)

    models: dict[date, set[str]] = defaultdict(set)
    for day, model in (*theirs.cells, *recorded):
        models[day].add(model)
    splits = {
        (day, model): found
        for day in sorted(theirs.days)
        for model, found in _split_day(day, sorted(models[day]), theirs, ours, recorded).items()
    }
    left_out = {day for day, _ in recorded} - theirs.days
    with ledger.db.read() as connection:
        booked, elsewhere = booked_for(connection, period, scope, currency)
    notes = [note for statement in statements for note in statement.notes]
    notes += _coverage_notes(period, month_days, stated_days, theirs, recorded, currency)
    notes += _method_notes(theirs, splits)
    return Reconciliation(
        period=period,
        scope=scope,
        currency=currency,
        days=tuple(sorted(theirs.days)),
        complete=not left_out,
        has_costs=theirs.has_costs,
        rows=tuple(
            Row(day=day, model=model, provider_nanos=s.billed_nanos, ledger_nanos=s.recorded_nanos, parts=s.parts)
            for (day, model), s in splits.items()
            if s.billed_nanos or s.recorded_nanos
        ),
        booked=booked,
        notes=(*notes, *filter(None, [elsewhere])),
    )


def reconcile_files(
    ledger: Ledger,
    files: Sequence[tuple[str, bytes]],
    *,
    period: str | None = None,
    upstream: str | None = None,
    provider: str | None = None,
    currency: str | None = None,
) -> Reconciliation:
    """`files` are names and contents: usually one month's usage report and its cost report."""
    if not 1 <= len(files) <= MAX_FILES:
        raise Invalid(f"Give from 1 to {MAX_FILES} of the provider's files.")
    statements = [read_statement(name, content, currency) for name, content in files]
    return reconcile(ledger, statements, period=period, upstream=upstream, provider=provider, currency=currency)


def _split_day(
    day: date, models: list[str], theirs: ProviderSide, ours: LedgerSide, recorded: dict[tuple[date, str], Recorded]
) -> dict[str, Split]:
    cells = {model: theirs.cells.get((day, model)) for model in models}
    lump = cells.get("")
    named = [cell for model, cell in cells.items() if model and cell]
    if lump and lump.counts is not None and not named:
        whole = Recorded()
        for model in models:
            whole.add(recorded.get((day, model), Recorded()))
        return {"": split(lump, whole, {})}
    # With one cost for the whole day, each model is valued at our rates, and what is left over gets a row of its own.
    lumped = lump is not None and lump.counts is None and not any(cell.cost for cell in named)
    splits = {}
    for model in filter(None, models) if lumped else models:
        mine = recorded.get((day, model), Recorded())
        billed = cells[model] or Billed(counts={} if day in theirs.counted_days else None, cost=Fraction(0))
        if lumped:
            billed = Billed(counts=billed.counts, requests=billed.requests, cost=mine.cost if not named else None)
        needs_rates = billed.counts and any(n and not mine.unit_costs.get(unit) for unit, n in billed.counts.items())
        list_rates = ours.list_rates(theirs.names[model], model.endswith(BATCH), day) if needs_rates else {}
        splits[model] = split(billed, mine, list_rates)
    if lumped and lump:
        rest = to_nanos(lump.cost or Fraction(0)) - sum(found.billed_nanos for found in splits.values())
        cause: Cause = "unexplained"
        if not splits:
            cause = "bypass"
        elif named and abs(rest) > lump.rounding * NANOS and not any(found.unvalued for found in splits.values()):
            cause = "rate"
        splits[""] = Split(rest, 0, {each: rest * (each == cause) for each in CAUSES})
    return splits


def _only_month(days: set[date]) -> str:
    months = sorted({f"{day:%Y-%m}" for day in days})
    if len(months) != 1:
        raise Invalid(f"The statement covers {_ranges(days) or 'no day'}. Name the period to reconcile, as 2026-11.")
    return months[0]


def _currency(ledger: Ledger, stated: str | None, given: str | None) -> str:
    if stated and given and stated != given.upper():
        raise Invalid(f'The statement is in {stated}, not "{given[:10]}".')
    if not (stated or given or ledger.currency == "USD"):
        raise Invalid(
            f"The file does not say whether its costs are in USD or {ledger.currency}. "
            "Give the currency, or add a currency column."
        )
    return (stated or given or "USD").upper()


def _coverage_notes(
    period: str,
    month_days: frozenset[date],
    stated_days: set[date],
    theirs: ProviderSide,
    recorded: dict[tuple[date, str], Recorded],
    currency: str,
) -> Iterable[str]:
    if theirs.days != month_days:
        left_out = [cell for (day, _), cell in recorded.items() if day not in theirs.days]
        rest = "The ledger has no requests on the other days."
        if left_out:
            cost = Decimal(format_nanos(sum(to_nanos(cell.cost) for cell in left_out)))
            rest = f"The ledger's requests on the other days, which cost {cost:,.2f} {currency}, are not compared."
        yield f"The statement covers only part of {period}: {_ranges(theirs.days)}. {rest}"
    if outside := stated_days - month_days:
        yield f"Rows outside {period} are left out: {_ranges(outside)}."
    if silent := ({day for day, _ in recorded} & theirs.days) - {day for day, _ in theirs.cells}:
        yield f"The statement has nothing for days on which the ledger has requests: {_ranges(silent)}."


def _method_notes(theirs: ProviderSide, splits: dict[tuple[date, str], Split]) -> Iterable[str]:
    if not theirs.has_costs:
        yield "The statement has no costs, so its tokens are valued at our rates. Add the cost report to check those."
    blind = {
        day
        for (day, model), found in splits.items()
        if found.parts["unexplained"] and model != SEARCH_MODEL and (model or day not in theirs.counted_days)
        if (cell := theirs.cells.get((day, model))) and cell.counts is None
    }
    if blind:
        yield (
            f"The statement has no token counts for {_ranges(blind)}, so another rate cannot be told from other "
            "traffic. Add the usage report."
        )
    if "" in theirs.names and any(cell.cost for (_, model), cell in theirs.cells.items() if not model):
        yield "Some costs name no model. Export them grouped by line item or by model to see where they differ."
    if unvalued := {model for (_, model), found in splits.items() if found.unvalued}:
        yield f"With no cost and no price for them, tokens of these count for nothing: {_listed(sorted(unvalued))}."
    if apportioned := {day for (day, _), found in splits.items() if found.apportioned}:
        yield (
            f"Estimated requests and bypass traffic share a model on {_ranges(apportioned)}. Their sum is exact, "
            "and the line between them is drawn from the shape of a typical request."
        )


def _ranges(days: Iterable[date]) -> str:
    runs = groupby(enumerate(sorted(days)), lambda pair: pair[1].toordinal() - pair[0])
    ends = [(run[0][1], run[-1][1]) for run in (list(pairs) for _, pairs in runs)]
    return _listed([str(first) if first == last else f"{first} to {last}" for first, last in ends])


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_IN_A_NOTE
    return ", ".join(names[:_NAMED_IN_A_NOTE]) + (f" and {more} more" if more > 0 else "")
