"""What a controller checks: a month's control totals, what blocks its close, and what its documents will lack."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.billing.omissions import Omission, omissions_of_months
from metering.billing.periods import Period, closed_until_ms, get_period, list_periods
from metering.billing.stale_prices import StalePrices, stale_prices, unchecked_prices
from metering.billing.unpriced import Unpriced, find_unpriced
from metering.core.times import format_time, month_bounds, now_ms
from metering.ledger import deferred_work
from metering.ledger.deferred_tables import deferred_work as work_table
from metering.ledger.leases import unsettled
from metering.ledger.posting import Ledger
from metering.ledger.rollups.figures import ESTIMATED_SOURCES, Figures, total_of
from metering.reports.corrections import counting_every_unknown
from metering.reports.filters import Filters
from metering.reports.flagged import Flagged, flagged_requests
from metering.reports.usage import usage_report

_NAMED = 20
_EXPLAINED = 3


class Blocker(msgspec.Struct, frozen=True):
    code: Literal["not_ended", "open_requests", "deferred_work", "silent_replicas", "set_aside", "unpriced"]
    problem: str
    remedy: str
    count: int = 1
    names: tuple[str, ...] = ()
    """The first few requests, replicas or models."""


class Review(msgspec.Struct, frozen=True, kw_only=True):
    period: Period
    total: Figures
    requests_by_outcome: dict[str, int]
    provider: Figures
    """The entries with the provider's own counts. Their amount and the four below add up to the total."""
    estimated: Figures
    imported: Figures
    adjustments: Figures
    credit_notes: Figures
    blockers: tuple[Blocker, ...]
    """Includes those of earlier open months, since closing a month closes them too."""
    unpriced: Unpriced
    flagged: tuple[Flagged, ...]
    stale_prices: tuple[StalePrices, ...]
    """Includes those of earlier months that are not invoiced."""
    omissions: tuple[Omission, ...]
    """Includes those of earlier months that are not invoiced, since they are issued first."""
    warnings: tuple[str, ...] = ()


def review(ledger: Ledger, month: str) -> Review:
    with ledger.db.read() as connection:
        period = get_period(connection, month, ledger.zone)
        filters = Filters(from_ms=period.start_ms, to_ms=period.end_ms)
        report = usage_report(ledger, filters, ("kind", "usage_source", "outcome"), connection=connection)
        unpriced = unpriced_of(ledger, connection, period)
        blockers = () if period.is_closed else blockers_of(connection, period, unpriced)
        flagged = flagged_requests(ledger, connection, filters)
        warnings = unchecked_prices(connection, period)
        every = list_periods(connection, ledger.zone)
        to_invoice = [each for each in every if each.month <= month and each.status != "invoiced"]

    def where(place: int, *values: str) -> Figures:
        return total_of([row.figures for row in report.rows if row.group[place] in values])

    def from_source(*sources: str) -> Figures:
        return counting_every_unknown(ledger, replace(filters, usage_source=sources), where(1, *sources))

    outcomes = sorted({row.group[2] for row in report.rows} - {None})
    return Review(
        period=period,
        total=counting_every_unknown(ledger, filters, report.total),
        requests_by_outcome={outcome: where(2, outcome).requests for outcome in outcomes},
        provider=from_source("provider"),
        estimated=from_source(*ESTIMATED_SOURCES),
        imported=from_source("imported"),
        adjustments=where(0, "adjustment"),
        credit_notes=where(0, "credit_note"),
        blockers=blockers,
        unpriced=unpriced,
        flagged=flagged,
        stale_prices=tuple(stale_prices(ledger, [*(each for each in to_invoice if each.month < month), period])),
        omissions=tuple(omissions_of_months(ledger, [each.month for each in to_invoice])),
        warnings=warnings,
    )


def month_totals(ledger: Ledger, months: Sequence[str]) -> dict[str, Figures]:
    """For months that follow each other, oldest first."""
    spans = {month: month_bounds(month, ledger.zone) for month in months}
    whole = Filters(from_ms=spans[months[0]][0], to_ms=spans[months[-1]][1])
    sums = {row.bucket_ms: row.figures for row in usage_report(ledger, whole, (), "month").rows}
    return {
        month: counting_every_unknown(ledger, Filters(from_ms=start_ms, to_ms=end_ms), sums.get(start_ms, Figures()))
        for month, (start_ms, end_ms) in spans.items()
    }


def unpriced_of(ledger: Ledger, connection: sa.Connection, period: Period) -> Unpriced:
    """Those that closing the month would cover. For a closed month, those of its own that are still unpriced."""
    return find_unpriced(ledger, connection, min(closed_until_ms(connection), period.start_ms), period.end_ms)


def blockers_of(connection: sa.Connection, period: Period, unpriced: Unpriced) -> tuple[Blocker, ...]:
    found = []
    if now_ms() < period.end_ms:
        found.append(Blocker("not_ended", "The month has not ended.", f"Wait until {format_time(period.end_ms)}."))
    pending = unsettled(connection, period.end_ms)
    # While the month runs there are always open requests, and no replica can have reached its end.
    if not found and pending.open_requests:
        ids = tuple(pending.open_request_ids)
        problem = f"Requests are still open ({pending.open_requests:,}): {_listed(ids, pending.open_requests)}."
        remedy = "Wait for them to end, or stop their streams. If their server has stopped, start it again."
        found.append(Blocker("open_requests", problem, remedy, pending.open_requests, ids))
    submitted = work_table.c.started_at_ms < period.end_ms
    if now_ms() >= period.end_ms and (count := deferred_work.count_pending(connection, submitted)):
        ids = tuple(work.deferred.id for work in deferred_work.pending(connection, submitted, limit=_NAMED))
        problem = f"Batches or background responses are not charged yet ({count:,}): {_listed(ids, count)}."
        remedy = (
            "Keep a server running until they have ended, or cancel them. See `metering deferred list`, "
            "and `metering deferred abandon` if their upstream is gone."
        )
        found.append(Blocker("deferred_work", problem, remedy, count, ids))
    if now_ms() >= period.end_ms and (silent := pending.silent_workers):
        names = tuple(silent[:_NAMED])
        problem = f"Replicas have not reported up to the end of the month: {_listed(names, len(silent))}."
        remedy = "Start them again, or keep another replica running until their leases have run out."
        found.append(Blocker("silent_replicas", problem, remedy, len(silent), names))
    if pending.set_aside:
        problem = f"Records have been set aside ({pending.set_aside:,})."
        remedy = "See `metering set-aside list`, then retry or drop each."
        found.append(Blocker("set_aside", problem, remedy, pending.set_aside))
    if unpriced.requests:
        found.append(_unpriced_blocker(period, unpriced))
    return tuple(found)


def _unpriced_blocker(period: Period, unpriced: Unpriced) -> Blocker:
    models = tuple(sorted(model or "(no model)" for model in unpriced.counts)[:_NAMED])
    problem = f"Requests are unpriced ({unpriced.requests:,}), of {_listed(models, len(unpriced.counts))}."
    steps = [
        f"{each.model or '(no model)'}: {cause.problem} {cause.remedy}"
        for each in unpriced.models
        for cause in each.causes
        if cause.code != "not_rerated"
    ]
    more = [f"`metering periods show {period.month}` lists more."] if len(steps) > _EXPLAINED else []
    span = f"--from {format_time(unpriced.since_ms or 0)} --to {format_time(period.end_ms)}"
    remedy = " ".join([*steps[:_EXPLAINED], *more, f"To rerate, run `metering rerate --flag unpriced {span}`."])
    return Blocker("unpriced", problem, remedy, unpriced.requests, models)


def _listed(names: tuple[str, ...], count: int) -> str:
    return ", ".join(names) + (f" and {count - len(names):,} more" if count > len(names) else "")
