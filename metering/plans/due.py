"""The terms that a month's close books: its own, and the differences that late usage makes to earlier months'."""

from collections.abc import Iterator, Mapping
from datetime import tzinfo

import msgspec

from metering.core.times import bounds
from metering.plans.schedule import Holding, Schedule
from metering.plans.terms import TERMS, Term, terms_of

UsageByMonth = Mapping[int, Mapping[int, int]]
"""Requests' amounts, by the start of the month in which they are booked, and of the span in which they started.

No span crosses a change of plan, and one during which a plan held lies within one month.
"""


class Due(msgspec.Struct, frozen=True):
    """One term of one plan in one month."""

    holding: Holding
    start_ms: int
    end_ms: int
    term: Term
    nanos: int


def terms_due(schedule: Schedule, usage: UsageByMonth, booked_ms: int, zone: tzinfo, currency: str) -> list[Due]:
    """What closing the month that starts at `booked_ms` books, earlier months first."""
    late = (at_ms for at_ms in usage.get(booked_ms, ()) if at_ms < booked_ms and schedule.plan_at(at_ms))
    months = sorted({bounds("month", at_ms, zone) for at_ms in (*late, booked_ms)})
    return [
        due
        for start_ms, end_ms in months
        for holding in schedule.holdings(start_ms, end_ms, zone)
        for due in _differences(schedule, usage, holding, (start_ms, end_ms), booked_ms, currency)
    ]


def _differences(
    schedule: Schedule, usage: UsageByMonth, holding: Holding, month: tuple[int, int], booked_ms: int, currency: str
) -> Iterator[Due]:
    def used_before(limit_ms: int) -> int:
        return sum(
            nanos
            for month_ms, spans in usage.items()
            if month[0] <= month_ms < limit_ms
            for at_ms, nanos in spans.items()
            if month[0] <= at_ms < month[1] and schedule.plan_at(at_ms) == holding.plan
        )

    used = used_before(booked_ms + 1)
    terms = terms_of(holding.plan, holding.share, used, currency)
    if month[0] < booked_ms:
        booked = terms_of(holding.plan, holding.share, used_before(booked_ms), currency)
        terms = {term: terms[term] - booked[term] for term in TERMS}
    elif not used and not any(terms.values()):
        # A free plan that was not used still gets an invoice, and an invoice needs an entry.
        yield Due(holding, *month, "plan_fee", 0)
    yield from (Due(holding, *month, term, terms[term]) for term in TERMS if terms[term])
