"""The entries behind a figure, and the refused requests, which have none."""

from typing import get_args

from msgspec.structs import replace
from starlette.responses import Response

from metering.api.downloads import download
from metering.api.routing import Paging
from metering.dashboard import wording
from metering.dashboard.attention import refusals_url
from metering.dashboard.blocks import Cell, Field, Link, Page, Stat, Stats, Table, Tone
from metering.dashboard.routing import screen
from metering.dashboard.selection import Selection
from metering.dashboard.visit import BLANK, Visit, number, url
from metering.ledger.entries import Entry, Outcome
from metering.ledger.rollups.figures import ESTIMATED_SOURCES, figures_of
from metering.money import format_nanos
from metering.reports.exports import export_entries
from metering.reports.listing import list_entries
from metering.reports.refusals import total_refusals
from metering.reports.usage import usage_report
from metering.spreadsheet import CONTENT_TYPE, Verbatim
from metering.times import format_time

PAGE_SIZE = 50

_TONES: dict[str | None, Tone] = {"completed": "good", "upstream_error": "bad"}


@screen("/requests", "any")
def requests(visit: Visit) -> Page | Response:
    selection, costs = Selection(visit, all_time=True), visit.principal.sees_costs
    if visit.get("csv"):
        pieces = export_entries(visit.ledger, "entries.csv", selection.filters, costs=costs)
        return download(pieces, CONTENT_TYPE, "entries.csv")
    cursor = Paging(visit.get("cursor")).after_number
    with visit.ledger.db.read() as connection:
        page = list_entries(connection, selection.filters, limit=PAGE_SIZE, cursor=cursor, descending=True)
        total = usage_report(visit.ledger, selection.filters, connection=connection).total
    links = [Link("Newest", visit.here(cursor=None))] if cursor else []
    links += [Link("Older", visit.here(cursor=page.next_cursor))] if page.next_cursor else []
    outcomes = {"": "All"} | {name: wording.label(name) for name in get_args(Outcome)}
    search = selection.search(
        Field("outcome", "Outcome", visit.get("outcome") or "", choices=outcomes),
        Field("request_id", "Request id", visit.get("request_id") or ""),
    )
    stats = [
        Stat("Requests", wording.count(total.requests)),
        Stat("Input tokens", wording.compact(total.input_tokens)),
        Stat("Output tokens", wording.compact(total.output_tokens)),
        *([Stat("Cost", visit.money(total.cost_nanos))] if costs else []),
        Stat("Revenue" if costs else "Spending", visit.money(total.amount_nanos)),
    ]
    table = entry_table(visit, "Entries, last entered first", page.entries, links)
    refused = Link("Refusals", refusals_url(selection))
    return Page("Requests", [search, Stats(stats), table], selection.describe(), [refused])


def entry_table(visit: Visit, title: str, entries: list[Entry], links: list[Link]) -> Table:
    costs = visit.principal.sees_costs
    rows = [
        [
            Cell(
                wording.moment(entry.started_at_ms, visit.zone),
                url("requests", entry.id),
                format_time(entry.started_at_ms),
            ),
            Cell(visit.name_of("key_id", entry.key_id), note=visit.name_of("customer_id", entry.customer_id))
            if entry.key_id
            else Cell(visit.name_of("customer_id", entry.customer_id)),
            entry.model or BLANK,
            status_of(entry),
            number(figures_of(entry).input_tokens),
            number(entry.output_tokens),
            *([_figure(visit, entry, entry.cost_nanos)] if costs else []),
            _figure(visit, entry, entry.amount_nanos),
        ]
        for entry in entries
    ]
    headings = ["Started", "Key", "Model", "Outcome", "#Input", "#Output", *(["#Cost"] if costs else []), "#Amount"]
    return Table("entries", title, headings, rows, "No requests match these filters.", links=links)


def status_of(entry: Entry) -> Cell:
    if entry.kind != "usage" or entry.outcome is None:
        return Cell(wording.label(entry.kind), tone="info")
    return Cell(wording.label(entry.outcome), tone=_TONES.get(entry.outcome, "warn"))


def _figure(visit: Visit, entry: Entry, nanos: int | None) -> Cell:
    if nanos is None:
        return Cell("Unpriced", exact=None, tone="bad")
    note = "estimated" if entry.usage_source in ESTIMATED_SOURCES else ""
    return Cell(
        wording.fine_money(nanos, visit.currency), url("requests", entry.id), Verbatim(format_nanos(nanos)), note
    )


@screen("/refusals", "any")
def refusals(visit: Visit) -> Page:
    selection = Selection(visit)
    search = selection.search()
    rows = [
        [
            visit.key(total.key_id) if total.key_id else Cell("Unknown or missing"),
            visit.customer(total.customer_id) if total.customer_id else BLANK,
            Cell(str(total.status), exact=total.status),
            Cell(total.code, code=True),
            Cell(wording.bucket("hour", total.last_hour_ms, visit.zone), exact=format_time(total.last_hour_ms)),
            number(total.count),
        ]
        for total in total_refusals(visit.ledger, selection.filters)
    ]
    table = Table(
        "refusals",
        "By key and code, most frequent first",
        ["Key", "Customer", "Status", "Code", "Hour of the latest", "#Requests"],
        rows,
        "No request was refused in this range.",
        note="A refused request reaches no upstream and is not charged. Only the range, customer and key apply here.",
    )
    search = replace(search, fields=[field for field in search.fields if field.name != "model"])
    return Page("Refusals", [search, table], selection.describe(), parent=Link("Requests", selection.url("requests")))
