"""Amounts over time as stacked bars. Places are percentages, so a chart fills any width and its text keeps its size."""

import math
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from operator import sub

import msgspec
from msgspec.structs import astuple, replace

from metering.core.money import format_decimal
from metering.core.times import now_ms, to_datetime
from metering.dashboard import display
from metering.dashboard.blocks import Block, Link
from metering.dashboard.figures import left_out, money_text, revenue_label
from metering.dashboard.page_request import PageRequest
from metering.dashboard.selection import Changes, Selection, group_name
from metering.ledger.rollups.calendar import HOUR_MS, Bucket, span_of
from metering.ledger.rollups.figures import Figures, total_of
from metering.reports.ranking import Ranking
from metering.reports.usage import usage_report

MAX_BARS = 200

_WIDTHS: dict[Bucket, int] = {"hour": HOUR_MS, "day": 24 * HOUR_MS, "week": 168 * HOUR_MS, "month": 730 * HOUR_MS}
_TICK_FORMATS = {"hour": "%H:%M", "month": "%b %Y"}


class Segment(msgspec.Struct, frozen=True):
    series: int
    x: float
    y: float
    height: float
    title: str
    href: str


class Series(msgspec.Struct, frozen=True):
    colour: int
    """Colour 0 is for the smallest groups, which are shown together."""
    name: str
    total: str
    note: str
    href: str
    changes: Changes
    """The parameters that select its entries."""


class Chart(Block, frozen=True):
    title: str
    tabs: Sequence[Link]
    legend: Sequence[Series] = ()
    segments: Sequence[Segment] = ()
    bar_width: float = 0
    levels: Sequence[tuple[float, str]] = ()
    ticks: Sequence[tuple[float, str]] = ()
    is_unpriced: bool = False


def spending_chart(
    request: PageRequest,
    selection: Selection,
    by_group: Ranking,
    width: Bucket | None = None,
    tabs: Sequence[Link] = (),
) -> Chart:
    """Stacked by the one field of `by_group`, a ranking of the selection that the page may show too.

    The bars are as wide as asked, or wider if there would be too many to tell apart.
    """
    filters, zone, noun = selection.filters, request.zone, revenue_label(request)
    months = usage_report(request.ledger, filters, (), "month")
    empty = Chart(noun, tabs, is_unpriced=months.total.known("amount") is None)
    if not months.rows:
        return empty
    from_ms = (months.rows[0].bucket_ms or 0) if filters.from_ms is None else filters.from_ms
    to_ms = max(now_ms(), (months.rows[-1].bucket_ms or 0) + 1) if filters.to_ms is None else filters.to_ms
    least = _WIDTHS[width or ("hour" if to_ms - from_ms <= 50 * HOUR_MS else "day")]
    width = next((name for name, ms in _WIDTHS.items() if ms >= least and to_ms - from_ms <= ms * MAX_BARS), "month")
    legend, stacks = _stacked(request, selection, by_group, width)

    spans = [span_of(width, from_ms, zone)]
    while spans[-1][1] < max(to_ms, max(stacks, default=0) + 1):
        spans.append(span_of(width, spans[-1][1], zone))
    highest = max((sum(n for n in stack.values() if n > 0) for stack in stacks.values()), default=0)
    lowest = min((sum(n for n in stack.values() if n < 0) for stack in stacks.values()), default=0)
    if highest == lowest:
        return empty
    levels = _levels(lowest, highest)
    slot, scale = 100 / len(spans), 100 / (levels[-1] - lowest)
    bar_width = min(slot * 0.72, 7)
    segments = []
    for place, (start_ms, end_ms) in enumerate(spans):
        if start_ms not in stacks:
            continue
        stack, up, down = stacks[start_ms], 0, 0
        when = f"{display.bucket(width, start_ms, zone)}: {request.money(stack.total())}"
        for series in legend:
            if nanos := stack[series.colour]:
                top, up, down = (up + nanos, up + nanos, down) if nanos > 0 else (down, up, down + nanos)
                href = selection.url("requests", **selection.within(start_ms, end_ms) | series.changes)
                x, y = place * slot + (slot - bar_width) / 2, (levels[-1] - top) * scale
                title = f"{when}\n{series.name}: {request.money(nanos)}"
                segments.append(Segment(series.colour, x, y, abs(nanos) * scale, title, href))
    ticks = [
        ((place + 0.5) * slot, _tick(request, width, spans[place][0]))
        for place in range(0, len(spans), math.ceil(len(spans) / 8))
    ]
    marks = [((levels[-1] - level) * scale, _level(level, request.currency)) for level in levels]
    return Chart(f"{noun} by {width}", tabs, legend, segments, bar_width, marks, ticks)


def _stacked(
    request: PageRequest, selection: Selection, by_group: Ranking, width: Bucket
) -> tuple[list[Series], dict[int, Counter[int]]]:
    """The legend, and each bucket's amounts by colour. Only named groups are read by bucket: there may be thousands."""
    ledger, filters, field = request.ledger, selection.filters, by_group.field
    named = [row.group for row in by_group.prominent]
    with ledger.db.read() as connection:
        groups = tuple((field, value) for (value,) in named)
        of_named = replace(filters, any_of=groups)
        parts = usage_report(ledger, of_named, (field,), width, connection=connection).rows if named else []
        wholes = usage_report(ledger, filters, (), width, connection=connection).rows
    colours = {group: colour for colour, group in enumerate(named, 1)}
    stacks = {row.bucket_ms or 0: Counter({0: row.figures.amount_nanos}) for row in wholes}
    for row in parts:
        stacks[row.bucket_ms or 0].update({colours[row.group]: row.figures.amount_nanos, 0: -row.figures.amount_nanos})

    def series(colour: int, name: str, figures: Figures, changes: Changes) -> Series:
        total, href = money_text(request, figures, "amount"), selection.url("requests", **changes)
        return Series(colour, name, total, left_out(figures, "amount").lower(), href, changes)

    totals = [row.figures for row in by_group.prominent]
    request.look_up(field, (value for _, value in groups))
    legend = [
        series(colour, group_name(request, *group), totals[colour - 1], selection.narrowed([group]))
        for colour, group in enumerate(groups, 1)
    ]
    others = Figures(*map(sub, astuple(by_group.total), astuple(total_of(totals))))
    if others.unpriced_requests > 0 or any(stack[0] for stack in stacks.values()):
        legend.append(series(0, "Other", others, selection.without(groups)))
    return legend, stacks


def _levels(lowest: int, highest: int) -> list[int]:
    """The grid lines: round amounts that include zero and reach at least the highest bar."""
    rough = max((highest - lowest) // 5, 1)
    step = next(size for digit in (1, 2, 5, 10) if (size := digit * 10 ** (len(str(rough)) - 1)) >= rough)
    return list(range(-(-lowest // step * step), highest + step, step))


def _level(nanos: int, currency: str) -> str:
    amount = Decimal(nanos).scaleb(-9)
    for digits, letter in ((12, "T"), (9, "B"), (6, "M"), (3, "K")):
        if abs(amount) >= 10**digits:
            return display.with_currency(format_decimal(amount.scaleb(-digits)) + letter, currency)
    return display.exact_money(amount, currency) if amount % 1 else display.with_currency(f"{amount:.0f}", currency)


def _tick(request: PageRequest, width: Bucket, at_ms: int) -> str:
    if width in _TICK_FORMATS:
        return to_datetime(at_ms, request.zone).strftime(_TICK_FORMATS[width])
    return display.day(at_ms, request.zone, year=False)
