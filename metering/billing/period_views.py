"""A month and its review, as the API and the command line show them."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

from metering.billing.omissions import Omission
from metering.billing.periods import Period, Status
from metering.billing.review import Blocker, Review
from metering.billing.stale_prices import StalePrices
from metering.billing.unpriced import UnpricedModel
from metering.core.money import format_nanos
from metering.core.times import format_known_time, format_time
from metering.reports.flagged import Flagged


class PeriodView(msgspec.Struct, frozen=True, kw_only=True):
    period: str
    status: Status
    closed: bool
    starts_at: str
    ends_at: str
    closed_at: str | None
    overridden: tuple[str, ...]
    entries: int | None
    digest: str | None
    invoiced_at: str | None


class TotalsView(msgspec.Struct, frozen=True, kw_only=True):
    requests: int
    requests_by_outcome: dict[str, int]
    unpriced_requests: Annotated[int, Meta(description="Those that `amount` leaves out.")]
    unknown_cost_requests: Annotated[int, Meta(description="Those that `cost` leaves out.")]
    unknown_margin_requests: Annotated[int, Meta(description="Those that `margin` leaves out.")]
    provider_amount: str
    estimated_amount: str
    imported_amount: str
    adjustments: str
    credit_notes: str
    amount: str
    cost: str
    margin: str


class OvertakenView(msgspec.Struct, frozen=True, kw_only=True):
    """A cost that a reconciliation of `period` booked, and that later entries have too."""

    period: str
    cost: str
    problem: str
    remedy: str


class StalePricesView(msgspec.Struct, frozen=True, kw_only=True):
    """Requests of `period` that a backdated change has reached, and what a rerate would do to them."""

    period: str
    requests: int
    amount_change: str
    cost_change: str
    newly_unpriced: int
    complete: Annotated[bool, Meta(description="False if the figures cover only a part of a large month.")]
    problem: str
    remedy: str


class ReviewView(PeriodView, frozen=True, kw_only=True):
    currency: str
    totals: TotalsView
    blockers: tuple[Blocker, ...]
    unpriced: tuple[UnpricedModel, ...]
    flagged: tuple[Flagged, ...]
    stale_prices: tuple[StalePricesView, ...]
    overtaken_bookings: tuple[OvertakenView, ...]
    omissions: tuple[Omission, ...]
    warnings: tuple[str, ...] = ()


def period_view(period: Period) -> PeriodView:
    return PeriodView(
        period=period.month,
        status=period.status,
        closed=period.is_closed,
        starts_at=format_time(period.start_ms),
        ends_at=format_time(period.end_ms),
        closed_at=format_known_time(period.closed_at_ms),
        overridden=period.overridden,
        entries=period.entries,
        digest=period.digest,
        invoiced_at=format_known_time(period.invoiced_at_ms),
    )


def review_view(review: Review, currency: str, overtaken: Iterable[OvertakenView] = ()) -> ReviewView:
    """The view includes costs, so it must not be shown to a customer."""
    totals = TotalsView(
        requests=review.total.requests,
        requests_by_outcome=review.requests_by_outcome,
        unpriced_requests=review.total.unpriced_requests,
        unknown_cost_requests=review.total.unknown_cost_requests,
        unknown_margin_requests=review.total.unknown_margin_requests,
        provider_amount=format_nanos(review.provider.amount_nanos),
        estimated_amount=format_nanos(review.total.estimated_amount_nanos),
        imported_amount=format_nanos(review.imported.amount_nanos),
        adjustments=format_nanos(review.adjustments.amount_nanos),
        credit_notes=format_nanos(review.credit_notes.amount_nanos),
        amount=format_nanos(review.total.amount_nanos),
        cost=format_nanos(review.total.cost_nanos),
        margin=format_nanos(review.total.margin_nanos),
    )
    period = msgspec.structs.asdict(period_view(review.period))
    return ReviewView(
        **period,
        currency=currency,
        totals=totals,
        blockers=review.blockers,
        unpriced=review.unpriced.models,
        flagged=review.flagged,
        stale_prices=tuple(_stale_prices_view(each, currency) for each in review.stale_prices),
        overtaken_bookings=tuple(overtaken),
        omissions=review.omissions,
        warnings=review.warnings,
    )


def _stale_prices_view(stale: StalePrices, currency: str) -> StalePricesView:
    return StalePricesView(
        period=stale.period.month,
        requests=stale.change.entries,
        amount_change=format_nanos(stale.change.amount_change_nanos),
        cost_change=format_nanos(stale.change.cost_change_nanos),
        newly_unpriced=stale.change.unpriced,
        complete=stale.is_complete,
        problem=stale.problem(currency),
        remedy=stale.remedy,
    )
