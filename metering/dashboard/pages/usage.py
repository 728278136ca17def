"""The usage report, by any one or two fields and by time."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import cast

from starlette.responses import Response

from metering.api.downloads import download
from metering.core.errors import Invalid
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Field, Page, Row, Rows, Search, Sliced, Table
from metering.dashboard.chart import spending_chart
from metering.dashboard.figures import amount_cell, cost_cell, margin_cell, revenue_label
from metering.dashboard.filter_bar import filter_bar, owners_and_range, report_screen
from metering.dashboard.page_request import PageRequest, number, quantities
from metering.dashboard.selection import Selection, group_name
from metering.ledger.rollups.calendar import Bucket, span_of
from metering.ledger.rollups.figures import Figures
from metering.reports.corrections import with_every_unknown
from metering.reports.ranking import Ranking, is_empty
from metering.reports.tag_names import tag_names
from metering.reports.usage import UsageReport, UsageRow, parse_group_by, usage_report
from metering.reports.usage_views import usage_csv
from metering.tabular.writer import CONTENT_TYPE

_GROUPS = ("model", "customer_id", "key_id", "end_user", "upstream", "region", "outcome", "usage_source", "kind")
_CUSTOMERS_GROUPS = ("model", "key_id", "end_user", "region", "outcome")
_BUCKETS = {"": "Total", "hour": "Hour", "day": "Day", "week": "Week", "month": "Month"}
_ROWS_ON_A_PAGE = 50


def _bar(request: PageRequest, selection: Selection | None) -> Search:
    groups = [name for text in request.query.getlist("group_by") for name in text.split(",")] or ["model"]
    fields = _GROUPS if request.principal.sees_costs else _CUSTOMERS_GROUPS
    tags = tag_names(request.ledger, owners_and_range(selection)) if selection else []
    choices = {name: display.label(name) for name in (*fields, *(f"tag:{name}" for name in tags), *groups)}
    return filter_bar(
        request,
        selection,
        Field("group_by", "Group by", groups[0], choices=choices),
        *(Field("group_by", "Then by", name, choices={"": "Nothing", **choices}) for name in groups[1:] or [""]),
        Field("bucket", "Rows by", request.get("bucket") or "", choices=_BUCKETS),
    )


@report_screen("/usage", "Usage", _bar)
def usage(request: PageRequest, selection: Selection) -> Page | Response:
    costs = request.principal.sees_costs
    groups = parse_group_by(",".join(request.query.getlist("group_by"))) or ("model",)
    if (request.get("bucket") or "") not in _BUCKETS:
        raise Invalid("bucket must be hour, day, week or month.")
    bucket = cast(Bucket | None, request.get("bucket"))
    ledger, filters = request.ledger, selection.filters
    if request.get("csv"):
        report = usage_report(ledger, filters, groups, bucket)
        return download(usage_csv(report, request.currency, costs=costs), CONTENT_TYPE, "usage.csv")
    if bucket or groups[1:]:
        report = with_every_unknown(ledger, filters, usage_report(ledger, filters, groups, bucket))
        found = sorted(filterfalse(is_empty, report.rows), key=lambda r: (r.bucket_ms or 0, -r.figures.amount_nanos))
        table = _table(request, selection, report, found, found, any(row.units for row in found))
        by_first = Ranking(ledger, filters, groups[0])
    else:
        by_first = Ranking(ledger, filters, groups[0], _ROWS_ON_A_PAGE)
        report = UsageReport(groups, None, request.zone, [], by_first.total, by_first.units)
        table = _table(request, selection, report, by_first, by_first[:1], by_first.has_units)
    blocks = [_bar(request, selection), spending_chart(request, selection, by_first, bucket), table]
    return Page("Usage" if costs else "Your usage", blocks, selection.describe())


def _table(
    request: PageRequest,
    selection: Selection,
    report: UsageReport,
    found: Sliced[UsageRow],
    with_largest: Sequence[UsageRow],
    has_units: bool,
) -> Table:
    """It lists `found` in place of the report's own rows. Bars are shares of the largest amount in `with_largest`."""
    most = max([1, *(row.figures.amount_nanos for row in with_largest)])

    def names_of(row: UsageRow) -> list[str]:
        when = [display.bucket(report.bucket, row.bucket_ms or 0, request.zone)] if report.bucket else []
        return [*when, *(group_name(request, *group) for group in zip(report.group_by, row.group, strict=True))]

    def cells(row: UsageRow) -> Row:
        changes = selection.narrowed(zip(report.group_by, row.group, strict=True))
        if report.bucket:
            changes |= selection.within(*span_of(report.bucket, row.bucket_ms or 0, request.zone))
        href = selection.url("requests", **changes)
        figures = _figures(request, row.figures, href, row.figures.amount_nanos / most)
        return [*(Cell(name, href) for name in names_of(row)), *[quantities(row.units)] * has_units, *figures]

    def make(shown: Sequence[UsageRow]) -> list[Row]:
        for place, field in enumerate(report.group_by):
            request.look_up(field, (row.group[place] for row in shown))
        return list(map(cells, shown))

    names = [*([report.bucket.capitalize()] if report.bucket else []), *map(display.label, report.group_by)]
    counts = ["#Requests", "#Uncached input", "#Cache read", "#Cache write", "#Output"]
    amounts = [*["#Cost", "#Margin"] * request.principal.sees_costs, f"#{revenue_label(request)}"]
    total_names: list[Cell | str] = ["Total", *[""] * (len(names) - 1), *[quantities(report.units)] * has_units]
    return Table(
        "usage",
        f"By {', '.join(name[0].lower() + name[1:] for name in names)}",
        [*names, *["Units"] * has_units, *counts, *amounts],
        Rows(found, lambda row: " ".join(names_of(row)), make),
        "No usage matches these filters.",
        [[*total_names, *_figures(request, report.total, selection.url("requests"), None)]],
        most_rows=_ROWS_ON_A_PAGE,
    )


def _figures(request: PageRequest, figures: Figures, href: str, bar: float | None) -> list[Cell]:
    tokens = figures.uncached_input_tokens, figures.cache_read_tokens, figures.cache_write_tokens, figures.output_tokens
    ours = (cost_cell, margin_cell) if request.principal.sees_costs else ()
    return [
        number(figures.requests, href),
        *(number(count, href if count else None, compact=True) for count in tokens),
        *(cell(request, figures, href) for cell in ours),
        amount_cell(request, figures, href, bar=bar),
    ]
