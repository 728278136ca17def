"""The form above a report, which stays, with what was typed in it, when the report is refused."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta

from starlette.responses import Response

from metering.core.errors import Invalid
from metering.core.times import bounds, month_bounds, month_of, now_ms, to_datetime
from metering.dashboard import display, ranges
from metering.dashboard.blocks import Field, Link, Notice, Page, Search
from metering.dashboard.page_request import PageRequest
from metering.dashboard.routing import Screen, screen
from metering.dashboard.selection import FILTER_NAMES, Changes, Selection, group_name
from metering.ledger.archived import Archived
from metering.reports.filters import Filters
from metering.reports.usage import usage_report

Bar = Callable[[PageRequest, Selection | None], Search]
"""Gets no selection if the URL's was refused."""
Report = Callable[[PageRequest, Selection], Page | Response]


def report_screen(path: str, title: str, bar: Bar, *, is_list: bool = False) -> Callable[[Report], Screen]:
    """Declares a report that any visitor may see."""

    def declare(report: Report) -> Screen:
        def show(request: PageRequest) -> Page | Response:
            try:
                return report(request, Selection(request, is_list=is_list))
            except (Invalid, Archived) as refusal:
                if request.get("csv"):
                    raise
                return Page(title, [Notice(refusal.message, "bad"), bar(request, None)], status=refusal.status)

        return screen(path, "any")(show)

    return declare


def filter_bar(request: PageRequest, selection: Selection | None, *more: Field, by_model: bool = True) -> Search:
    """Filters that it has no field for are shown beneath it, and are kept when it is sent."""
    everything = {"": "All"}
    lists: dict[str, Mapping[str, str]] = {"model": everything | _models(request, selection)} if by_model else {}
    if request.principal.key_id is None:
        lists = {"key_id": everything | request.key_choices, **lists}
    if request.principal.customer_id is None:
        lists = {"customer_id": everything | request.customer_choices, **lists}
    pickers = [
        Field(name, display.label(name), request.get(name) or "", choices=choices) for name, choices in lists.items()
    ]
    fields = [*_range_fields(request, selection), *pickers, *more]
    shown = {(field.name, field.value) for field in fields}
    rest = [(name, value) for name in FILTER_NAMES for value in request.query.getlist(name)]
    rest = [pair for pair in rest if pair not in shown]
    hidden = (Field(name, value=value, kind="hidden") for name, value in rest)
    # Of a filter that takes one value the last counts, so the visible fields come last.
    return Search([*hidden, *fields], _presets(request, selection), [_chip(request, *pair) for pair in rest])


def _range_fields(request: PageRequest, selection: Selection | None) -> list[Field]:
    zone = request.zone
    if selection is None or selection.filters.search:
        typed = {name: request.get(name) or "" for name in ("from", "to" if request.get("to") else "through")}
        # A date field would drop anything else.
        are_dates = "to" not in typed and all(re.fullmatch(r"(\d{4}-\d\d-\d\d)?", text) for text in typed.values())
    elif are_dates := ranges.is_whole_days(selection.filters, zone):
        from_ms, to_ms = selection.filters.from_ms, selection.filters.to_ms
        typed = {"from": ranges.date_of(from_ms, zone), "through": ranges.date_of(to_ms and to_ms - 1, zone)}
    else:
        from_ms, to_ms = selection.filters.from_ms, selection.filters.to_ms
        typed = {"from": ranges.time_of(from_ms, zone), "to": ranges.time_of(to_ms, zone)}
    labels = {"from": "From", "through": "Through", "to": "Until"}
    return [Field(name, labels[name], text, "date" if are_dates else "text") for name, text in typed.items()]


def _chip(request: PageRequest, name: str, value: str) -> Link:
    text = f"{display.label(name)}: {request.name_of(name, value)}"
    if name == "lacks":
        text = group_name(request, value, None)
    elif name == "has":
        text = f"Not: {group_name(request, value, None)}"
    elif name == "exclude":
        field, _, excluded = value.partition(":")
        text = f"Not: {request.name_of(field, excluded)}"
    elif name == "current":
        text = "Not corrected since"
    others = [other for other in request.query.getlist(name) if other != value]
    return Link(text, request.here(**{name: others, "cursor": None}))


def _presets(request: PageRequest, selection: Selection | None) -> list[Link]:
    zone, now = request.zone, now_ms()
    today, this_ms = to_datetime(now, zone).date(), bounds("month", now, zone)[0]
    presets: dict[str, Changes] = {"All time": {}} if selection and selection.is_list else {}
    for text, days in (("Today", 1), ("7 days", 7), ("30 days", 30), ("90 days", 90)):
        presets[text] = {"from": str(today - timedelta(days=days - 1)), "through": str(today)}
    presets |= {"This month": {"period": month_of(now, zone)}, "Last month": {"period": month_of(this_ms - 1, zone)}}

    def is_current(wanted: Changes) -> bool:
        period = wanted.get("period")
        as_days = ranges.parameters(*month_bounds(period, zone), zone) if isinstance(period, str) else wanted
        return selection is not None and selection.range == as_days

    cleared: Changes = dict.fromkeys((*ranges.RANGE_NAMES, "cursor", "search"))
    return [Link(text, request.here(**cleared | each), is_current(each)) for text, each in presets.items()]


def _models(request: PageRequest, selection: Selection | None) -> dict[str, str]:
    if selection is None:
        return {}
    rows = usage_report(request.ledger, owners_and_range(selection), ("model",)).rows
    return {row.group[0]: row.group[0] for row in rows if row.group[0]}


def owners_and_range(selection: Selection) -> Filters:
    """The entries whose values a list of choices offers."""
    filters = selection.filters
    return Filters(from_ms=filters.from_ms, to_ms=filters.to_ms, customer_id=filters.customer_id, key_id=filters.key_id)
