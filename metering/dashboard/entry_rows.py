"""Requests and entries as the rows of a table."""

from collections.abc import Sequence

from msgspec.structs import replace

from metering.core.money import format_nanos
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Row, Table, Tone
from metering.dashboard.figures import UNKNOWN
from metering.dashboard.folded import Folded
from metering.dashboard.page_request import BLANK, PageRequest, number, quantities, url
from metering.ledger.entries import Entry
from metering.ledger.rollups.figures import ESTIMATED_SOURCES
from metering.reports.corrections import NetEntry
from metering.tabular.writer import Verbatim

_NOTED_FLAGS = ("partly_priced", "unread_usage", "waived")
_TONES: dict[str | None, Tone] = {"completed": "good", "upstream_error": "bad"}


def request_table(request: PageRequest, name: str, title: str, found: Sequence[NetEntry]) -> Table:
    """Each row has what its entries add up to."""
    principal, has_units = request.principal, any(each.latest.units for each in found)
    request.look_up("key_id", (each.latest.key_id for each in found))
    request.look_up("customer_id", (each.latest.customer_id for each in found))
    rows = []
    for each in found:
        entry, figures = each.latest, each.figures
        # The entry's page has the request's present figures, so other figures do not lead there.
        href = url("requests", entry.id) if each.is_current else None
        rows.append(
            [
                _time(request, entry.started_at_ms, url("requests", entry.id)),
                _owner(request, entry),
                entry.model or BLANK,
                _outcome(each),
                Cell(str(entry.status), exact=entry.status) if entry.status else BLANK,
                *([quantities(each.units)] if has_units else []),
                *(number(n) if entry.request_id else BLANK for n in (figures.input_tokens, figures.output_tokens)),
                *([_cost(request, entry, figures.cost_nanos, href)] if principal.sees_costs else []),
                _amount(request, entry, figures.amount_nanos, href),
            ]
        )
    headings = ["Started", "Key", "Model", "Outcome", "Status", *["Units"] * has_units, "#Input", "#Output"]
    return Table(name, title, [*headings, *_money_headings(request)], rows)


def history_table(request: PageRequest, summary: str, history: Sequence[Entry]) -> Folded:
    """Each entry as it was booked."""
    rows: list[Row] = [
        [
            Cell(f"Entry {entry.id}", url("requests", entry.id, as_booked="true"), entry.id, entry.request_id or ""),
            Cell("First entered" if entry.kind == "usage" else display.label(entry.kind), note=entry.reason or ""),
            _time(request, entry.settled_at_ms),
            display.month(entry.booked_at_ms, request.zone),
            *([_cost(request, entry, entry.cost_nanos or 0)] if request.principal.sees_costs else []),
            _amount(request, entry, entry.amount_nanos or 0),
        ]
        for entry in history
    ]
    headings = ["Entry", "Kind", "Entered", "Counts in", *_money_headings(request)]
    return Folded("history", "Entries, oldest first", headings, rows, summary=summary, most_rows=50)


def status_of(entry: Entry) -> Cell:
    if entry.kind == "reversal" or entry.outcome is None:
        return Cell(display.label(entry.kind), tone="info")
    return Cell(display.label(entry.outcome), tone=_TONES.get(entry.outcome, "warn"))


def _outcome(net: NetEntry) -> Cell:
    entry = net.latest
    notes = [display.label(flag).lower() for flag in entry.flag_list if flag in _NOTED_FLAGS]
    if entry.usage_source in ESTIMATED_SOURCES:
        notes.append("estimated")
    if entry.kind == "replacement" and net.is_difference:
        return Cell("Correction", note=", ".join([*notes, "the difference only"]), tone="info")
    if entry.kind != "reversal" and len(net.history) > 1:
        notes.append("corrected" if net.is_current else "corrected since")
    if entry.parent_request_id:
        notes.append("part of a request")
    return replace(status_of(entry), note=", ".join(notes))


def _time(request: PageRequest, at_ms: int, href: str | None = None) -> Cell:
    return Cell(display.moment(at_ms, request.zone), href, display.local_time(at_ms, request.zone))


def _owner(request: PageRequest, entry: Entry) -> Cell:
    customer = request.name_of("customer_id", entry.customer_id) if request.principal.customer_id is None else ""
    if entry.key_id is None:
        return Cell(customer) if customer else BLANK
    key = request.name_of("key_id", entry.key_id)
    # A key whose name is not unique is called by its customer's too.
    return Cell(key, note="" if f"({customer}" in key else customer)


def _money_headings(request: PageRequest) -> list[str]:
    return ["#Cost", "#Amount"] if request.principal.sees_costs else ["#Charge"]


def _cost(request: PageRequest, entry: Entry, nanos: int, href: str | None = None) -> Cell:
    if entry.cost_nanos is None and not nanos:
        return Cell(UNKNOWN, exact=None)
    return _money(request, nanos, href)


def _amount(request: PageRequest, entry: Entry, nanos: int, href: str | None = None) -> Cell:
    if entry.amount_nanos is None and not nanos:
        return Cell("Unpriced", exact=None, tone="bad" if request.principal.sees_costs else "info")
    return _money(request, nanos, href)


def _money(request: PageRequest, nanos: int, href: str | None) -> Cell:
    return Cell(display.fine_money(nanos, request.currency), href, Verbatim(format_nanos(nanos)))
