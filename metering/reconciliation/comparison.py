"""Compares a provider's statements with the ledger for one month."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date
from fractions import Fraction

from msgspec.structs import replace

from metering.core.errors import Invalid
from metering.core.money import NANOS, to_nanos
from metering.core.times import month_bounds, to_datetime
from metering.ledger.entries import last_entry_id
from metering.ledger.posting import Ledger
from metering.reconciliation.booking import booked_for
from metering.reconciliation.by_request import check_all_list_requests, compare_requests
from metering.reconciliation.gap import CAUSES, Billed, Cause, Recorded, Split, split
from metering.reconciliation.ledger_side import LedgerSide
from metering.reconciliation.margin import unknown_costs
from metering.reconciliation.notes import coverage_notes, day_ranges, method_notes
from metering.reconciliation.provider_side import ProviderSide, join
from metering.reconciliation.results import Compared, Reconciliation, Row
from metering.reconciliation.scope import choose_scope
from metering.reconciliation.statement import BATCH, SEARCH_MODEL, Statement, days_between
from metering.reconciliation.statement_files import read_statement

MAX_FILES = 100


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
    by_request = any(statement.requests for statement in statements)
    if by_request:
        check_all_list_requests(statements)
    theirs = join(statements, month_days)
    if not theirs.days:
        raise Invalid(f"The statement has no day in {period}. It covers {day_ranges(stated_days) or 'none'}.")
    scope = choose_scope(ledger, period, upstream, provider, theirs.provider)
    currency = _currency(ledger, theirs.currency, currency)
    with ledger.db.read() as connection:
        last_id = last_entry_id(connection)
        booked, elsewhere = booked_for(connection, period, scope, currency)
        unknown = unknown_costs(connection, period, scope)
    if by_request:
        compared = compare_requests(ledger, statements, scope, currency, month_days, last_id)
    else:
        ours = LedgerSide(ledger, scope, currency, theirs.units, SEARCH_MODEL in theirs.names, theirs.cells)
        compared = _compare_days(theirs, ours, ours.by_day_and_model(period, last_id), month_days, stated_days)
    notes = [note for statement in statements for note in statement.notes]
    return Reconciliation(
        period=period,
        scope=scope,
        currency=currency,
        days=tuple(sorted(theirs.days)),
        complete=compared.complete,
        has_costs=by_request or theirs.has_costs,
        rows=compared.rows,
        booked=booked,
        notes=(*notes, *compared.notes, *filter(None, [elsewhere])),
        last_entry_id=last_id,
        requests=compared.requests,
        unknown_costs=unknown,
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
    statements = read_statements(files, currency)
    return reconcile(ledger, statements, period=period, upstream=upstream, provider=provider, currency=currency)


def read_statements(files: Sequence[tuple[str, bytes]], currency: str | None) -> list[Statement]:
    if not 1 <= len(files) <= MAX_FILES:
        raise Invalid(f"Give from 1 to {MAX_FILES} of the provider's files.")
    return [read_statement(name, content, currency) for name, content in files]


def _compare_days(
    theirs: ProviderSide,
    ours: LedgerSide,
    recorded: dict[tuple[date, str], Recorded],
    month_days: frozenset[date],
    stated_days: set[date],
) -> Compared:
    models: dict[date, set[str]] = defaultdict(set)
    for day, model in (*theirs.cells, *recorded):
        models[day].add(model)
    splits = {
        (day, model): found if model or not theirs.provider else _with_no_rate(found, theirs.cells.get((day, "")))
        for day in sorted(theirs.days)
        for model, found in _split_day(day, sorted(models[day]), theirs, ours, recorded).items()
    }
    rows = tuple(
        Row(day=day, model=model, provider_nanos=s.billed_nanos, ledger_nanos=s.recorded_nanos, parts=s.parts)
        for (day, model), s in splits.items()
        if s.billed_nanos or s.recorded_nanos
    )
    notes = [*coverage_notes(month_days, stated_days, theirs, recorded, ours.currency), *method_notes(theirs, splits)]
    return Compared(rows, notes, complete={day for day, _ in recorded} <= theirs.days)


def _with_no_rate(found: Split, billed: Billed | None) -> Split:
    """A provider's cost that names no line item is for all its products, so it cannot show the rate of tokens."""
    if billed and billed.unit_costs:
        return found
    parts = found.parts | {"rate": 0, "unexplained": found.parts["unexplained"] + found.parts["rate"]}
    return replace(found, parts=parts)


def _split_day(
    day: date, models: list[str], theirs: ProviderSide, ours: LedgerSide, recorded: dict[tuple[date, str], Recorded]
) -> dict[str, Split]:
    cells = {model: theirs.cells.get((day, model)) for model in models}
    day_total = cells.get("")
    named = [cell for model, cell in cells.items() if model and cell]
    if day_total and day_total.counts is not None and not named:
        whole = Recorded()
        for model in models:
            whole.add(recorded.get((day, model), Recorded()))
        return {"": split(day_total, whole, {})}
    # With one cost for the whole day, each model is valued at our rates, and what is left over gets a row of its own.
    one_cost = day_total is not None and day_total.counts is None and not any(cell.cost for cell in named)
    splits = {}
    for model in filter(None, models) if one_cost else models:
        entered = recorded.get((day, model), Recorded())
        billed = cells[model] or Billed(counts={} if day in theirs.counted_days else None, cost=Fraction(0))
        if one_cost:
            billed = Billed(counts=billed.counts, requests=billed.requests, cost=entered.cost if not named else None)
        needs_rates = billed.counts and any(n and not entered.unit_costs.get(unit) for unit, n in billed.counts.items())
        list_rates = ours.list_rates(theirs.names[model], model.endswith(BATCH), day) if needs_rates else {}
        splits[model] = split(billed, entered, list_rates)
    if one_cost and day_total:
        rest = to_nanos(day_total.cost or Fraction(0)) - sum(found.billed_nanos for found in splits.values())
        cause: Cause = "unexplained"
        if not splits:
            cause = "bypass"
        elif named and abs(rest) > day_total.rounding * NANOS and not any(found.unvalued for found in splits.values()):
            cause = "rate"
        splits[""] = Split(rest, 0, {each: rest * (each == cause) for each in CAUSES})
    return splits


def _only_month(days: set[date]) -> str:
    months = sorted({f"{day:%Y-%m}" for day in days})
    if len(months) != 1:
        raise Invalid(f"The statement covers {day_ranges(days) or 'no day'}. Name the period to reconcile, as 2026-11.")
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
