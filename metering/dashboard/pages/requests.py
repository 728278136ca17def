"""The entries behind a figure, and the refused requests, which have none."""

from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec.structs import replace
from starlette.responses import Response

from metering.api.downloads import download
from metering.api.routing import Paging
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Field, Link, Notice, Page, Row, Rows, Search, Stat, Stats, Table
from metering.dashboard.entry_rows import history_table, request_table
from metering.dashboard.figures import amount_stat, cost_stat, margin_stat, revenue_label
from metering.dashboard.filter_bar import filter_bar, report_screen
from metering.dashboard.page_request import BLANK, PageRequest, number
from metering.dashboard.selection import Selection, group_name
from metering.dashboard.service_attention import refusals_url
from metering.ledger.entries import Outcome
from metering.ledger.rollups.figures import Figures
from metering.reports.corrections import NetEntry, counting_every_unknown, list_net_entries
from metering.reports.exports import export_entries, file_name
from metering.reports.filters import FLAGS
from metering.reports.listing import check_archives
from metering.reports.refusals import RefusalTotal, total_refusals
from metering.reports.usage import UsageReport, usage_report
from metering.tabular.writer import CONTENT_TYPE

PAGE_SIZE = 50


def _bar(request: PageRequest, selection: Selection | None) -> Search:
    outcomes = {name: display.label(name) for name in get_args(Outcome)}
    # Each outcome that is chosen brings a field for one more.
    first, *more = [*dict.fromkeys(request.query.getlist("outcome")), ""][: len(outcomes)]
    fields = [Field("outcome", "Outcome", first, choices={"": "All", **outcomes})]
    fields += [Field("outcome", "Or", value, choices={"": "No other", **outcomes}) for value in more]
    fields.append(Field("status", "HTTP status", request.get("status") or ""))
    lacking = {name: group_name(request, name, None) for name in ("tags", "end_user", "amount")}
    if request.principal.sees_costs:
        lacking |= {name: group_name(request, name, None) for name in ("cost", "key_id")}
        flags = {"": "All"} | {name: display.label(name) for name in FLAGS}
        fields.append(Field("flag", "Flag", request.get("flag") or "", choices=flags))
    chosen = next((name for name in request.query.getlist("lacks") if name in lacking), "")
    fields.append(Field("lacks", "Only", chosen, choices={"": "All", **lacking}))
    return filter_bar(request, selection, *fields, Field("search", "Request id", request.get("search") or ""))


@report_screen("/requests", "Requests", _bar, is_list=True)
def requests(request: PageRequest, selection: Selection) -> Page | Response:
    ledger, filters, costs = request.ledger, selection.filters, request.principal.sees_costs
    if request.get("csv") not in (None, "history"):
        pieces = export_entries(ledger, "entries.csv", filters, costs=costs, local_zone=request.zone)
        return download(pieces, CONTENT_TYPE, file_name("entries.csv", filters, request.zone))
    cursor = Paging(request.get("cursor")).after_number
    with ledger.db.read() as connection:
        left_out = check_archives(connection, filters)
        found, next_cursor = list_net_entries(connection, filters, PAGE_SIZE, cursor)
        report = usage_report(ledger, filters, connection=connection)
    links = [Link("Newest", request.here(cursor=None))] if cursor else []
    links += [Link("Older", request.here(cursor=next_cursor))] if next_cursor else []
    table = replace(
        request_table(request, "entries", "Last entered first", found),
        empty=_nothing_found(selection),
        note=" ".join(_notes(report, found)),
        links=links,
    )
    corrected = {each.history[0].id: each.history for each in found if len(each.history) > 1}
    summary = f"History of {display.counted(len(corrected), 'corrected request')} on this page"
    return Page(
        "Requests" if costs else "Your requests",
        [
            _bar(request, selection),
            *map(Notice, left_out),
            Stats(list(_totals(request, counting_every_unknown(ledger, filters, report.total)))),
            table,
            history_table(request, summary, [entry for each in corrected.values() for entry in each])
            if corrected
            else None,
        ],
        selection.describe(),
        [Link("Refusals", refusals_url(selection))],
    )


def _totals(request: PageRequest, total: Figures) -> Iterator[Stat]:
    """Every figure that another page may have led here from."""
    parts = {"uncached": total.uncached_input_tokens, "cache read": total.cache_read_tokens}
    parts["cache write"] = total.cache_write_tokens
    cached = ", ".join(f"{display.compact(tokens)} {name}" for name, tokens in parts.items() if tokens)
    yield Stat("Requests", display.count(total.requests))
    is_cached = total.cache_read_tokens or total.cache_write_tokens
    yield Stat("Input tokens", display.compact(total.input_tokens), cached if is_cached else "")
    yield Stat("Output tokens", display.compact(total.output_tokens))
    if request.principal.sees_costs:
        yield cost_stat(request, total, None)
        yield margin_stat(request, total, None)
    yield amount_stat(request, revenue_label(request), total, "", None)


def _nothing_found(selection: Selection) -> str:
    if selection.filters.search is None:
        return "No requests match these filters."
    return "No request of any date has this id, ours or the provider's, and matches the other filters."


def _notes(report: UsageReport, found: Sequence[NetEntry]) -> Iterator[str]:
    if report.units:
        yield f"Units in all: {display.units(report.units)}."
    if any(each.is_difference for each in found):
        yield "A correction of a closed month counts in the month in which it was made, as the difference alone."


def _refusals_bar(request: PageRequest, selection: Selection | None) -> Search:
    return filter_bar(request, selection, by_model=False)


@report_screen("/refusals", "Refusals", _refusals_bar)
def refusals(request: PageRequest, selection: Selection) -> Page:
    found, is_operator = total_refusals(request.ledger, selection.filters), request.principal.sees_costs

    def row(total: RefusalTotal) -> Row:
        hour = display.bucket("hour", total.last_hour_ms, request.zone)
        return [
            request.key(total.key_id) if total.key_id else Cell("Unknown or missing"),
            *[request.customer(total.customer_id) if total.customer_id else BLANK] * is_operator,
            Cell(str(total.status), exact=total.status),
            Cell(total.code, code=True),
            Cell(hour, exact=display.local_time(total.last_hour_ms, request.zone)),
            number(total.count),
        ]

    def make(shown: Sequence[RefusalTotal]) -> list[Row]:
        request.look_up("key_id", (total.key_id for total in shown))
        request.look_up("customer_id", (total.customer_id for total in shown))
        return list(map(row, shown))

    def text_of(total: RefusalTotal) -> str:
        owners = request.name_of("key_id", total.key_id), request.name_of("customer_id", total.customer_id)
        return " ".join([*owners, str(total.status), total.code])

    headings = ["Key", *["Customer"] * is_operator, "Status", "Code", "Hour of the latest", "#Requests"]
    table = Table(
        "refusals",
        "By key and code, most frequent first",
        headings,
        Rows(found, text_of, make),
        "No request was refused in this range.",
        [["Total", *[""] * (len(headings) - 2), number(sum(total.count for total in found))]],
        "A refused request never reaches a model, and is not charged.",
    )
    title, parent = "Refusals" if is_operator else "Your refused requests", Link("Requests", selection.url("requests"))
    return Page(title, [_refusals_bar(request, selection), table], selection.describe(), parent=parent)
