"""One entry, and the arithmetic of its figures."""

from collections.abc import Iterator
from decimal import Decimal

from msgspec.structs import replace

from metering import pricing
from metering.core.errors import NotFound
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Facts, Link, Notice, Page, Span, Table
from metering.dashboard.entry_rows import history_table, request_table, status_of
from metering.dashboard.figures import UNKNOWN
from metering.dashboard.page_request import PageRequest, row_id, url
from metering.dashboard.routing import screen
from metering.ledger.archived import may_be_archived
from metering.ledger.entries import Entry
from metering.ledger.entry_pricing import is_free, reported_cost_of
from metering.ledger.rollups.figures import figures_of
from metering.pricing.explanation import describe
from metering.reports.corrections import list_net_entries
from metering.reports.filters import Filters
from metering.reports.flag_notes import flag_notes
from metering.reports.listing import get_entry, list_entries
from metering.reports.views import EntryView, entry_views
from metering.usage.named_units import unit_named

_MOST_ENTRIES = 1_000


@screen("/requests/{id}", "any")
def entry(request: PageRequest, id: str) -> Page:
    """An entry that has been corrected gives way to its request's present one, unless `as_booked` asks for itself."""
    customer_id, key_id = request.principal.narrow()
    own, costs = Filters(customer_id=customer_id, key_id=key_id), request.principal.sees_costs
    with request.ledger.db.read() as connection:
        asked = get_entry(connection, row_id(id), own)
        if asked is None:
            raise NotFound(f"There is no such entry.{may_be_archived(connection)}")
        same = replace(own, request_id=asked.parent_request_id or asked.request_id)
        related = list_entries(connection, same, limit=_MOST_ENTRIES).entries if asked.request_id else []
        history = [each for each in related if each.request_id == asked.request_id] or [asked]
        present = history[-1]
        shown = asked if request.get("as_booked") else present
        (view,) = entry_views(connection, [shown], request.currency, costs=costs)
        rates = pricing.load_rates(connection, (shown.cost_rates_id, shown.sell_rates_id))
        is_divided = len(related) > len(history)
        parts = list_net_entries(connection, same, _MOST_ENTRIES)[0][::-1] if is_divided else []
    cost, sell = rates.get(shown.cost_rates_id or 0), rates.get(shown.sell_rates_id or 0)
    blocks: list[Block] = list(_correction(request, asked, shown, present))
    if shown.id == present.id:
        notes = flag_notes(shown, cost, sell, costs=costs)
        blocks += [Notice(note, "info" if flag == "waived" else "warn") for flag, note in notes.items()]
    blocks.append(_arithmetic(request, shown, "Amount" if costs else "Charge", shown.amount_nanos, sell))
    if costs:
        blocks.append(_arithmetic(request, shown, "Cost", shown.cost_nanos, cost))
    blocks += _facts(request, shown, view)
    if parts:
        blocks.append(request_table(request, "parts", "The parts of this request", parts))
    if len(history) > 1:
        blocks.append(history_table(request, f"History: {display.counted(len(history) // 2, 'correction')}", history))
    title = f"Entry {shown.id}" if costs or not shown.request_id else "Your request"
    return Page(title, blocks, shown.request_id or "", parent=Link("Requests", url("requests")), badge=status_of(shown))


def _correction(request: PageRequest, asked: Entry, shown: Entry, present: Entry) -> Iterator[Notice]:
    if shown.id != present.id:
        nanos = present.amount_nanos
        now = "is unpriced" if nanos is None else f"stands at {display.fine_money(nanos, request.currency)}"
        link = Link("See it as it stands", url("requests", present.id))
        yield Notice(f"This is part of the request's history. The request now {now}.", link=link)
    elif asked.id != present.id:
        link = Link(f"See entry {asked.id} as it was booked", url("requests", asked.id, as_booked="true"))
        yield Notice("This request has been corrected. These are its present figures.", link=link)


def _arithmetic(request: PageRequest, entry: Entry, name: str, nanos: int | None, rates: pricing.Rates | None) -> Table:
    lines = pricing.lines(rates, entry.usage, entry.requests, reported_cost_of(entry)) if rates else []
    rows: list[list[Cell | str]] = [
        [
            Cell(
                "Usage" if line.unit == "usage" else unit_named(line.unit).label,
                note=f"at the {line.rate_of.replace('_', ' ')} rate" if line.rate_of else "",
            ),
            Cell(display.count(line.quantity)),
            Cell("No rate", exact=None, tone="warn")
            if line.unit_price is None and line.unit != "usage"
            else request.exact(line.unit_price, note="" if line.per == 1 else "per million"),
            request.exact(line.amount),
        ]
        for line in lines
    ]
    total = Cell(UNKNOWN, exact=None) if nanos is None else request.exact(Decimal(f"{nanos}e-9"))
    if entry.request_id is None:
        rows = [[display.label(entry.category or entry.kind), "", "", total]]
    elif not rows and nanos is not None and not is_free(entry):
        rows = [["Usage", "", "", total]]
    empty = "It is free: it failed, or nothing is known of its usage." if is_free(entry) else "No price applied."
    if "waived" in entry.flag_list:
        empty = "It is free: the provider does not bill it."
    # Where a rate comes from can show a markup.
    source = f"From {describe(rates, request.currency)}." if rates and request.principal.sees_costs else ""
    headings = ["Unit", "#Quantity", "#Rate", f"#{name}"]
    span: Span = "half" if request.principal.sees_costs else "full"
    return Table(name.lower(), name, headings, rows, empty, [["Total", "", "", total]], source, span=span)


def _facts(request: PageRequest, entry: Entry, view: EntryView) -> list[Facts]:
    def filtered(name: str, value: str | None) -> Cell | None:
        return Cell(value, url("requests", **{name: value})) if value else None

    is_request = entry.request_id is not None
    who: dict[str, Cell | str | None] = {
        "Customer": request.customer(entry.customer_id),
        "Key": request.key(entry.key_id) if entry.key_id else None,
        "End user": filtered("end_user", view.end_user),
        **{f"Tag {name}": Cell(value, url("requests", tag=f"{name}:{value}")) for name, value in view.tags.items()},
        "Started": display.moment(entry.started_at_ms, request.zone),
        "Booked": display.moment(entry.booked_at_ms, request.zone),
        "Corrects": Cell(f"Entry {entry.corrects}", url("requests", entry.corrects, as_booked="true"))
        if entry.corrects
        else None,
        "Reason": view.reason,
        "Part of request": Cell(parent, url("requests", request_id=parent))
        if (parent := entry.parent_request_id)
        else None,
    }
    took_ms = entry.settled_at_ms - entry.started_at_ms if entry.kind == "usage" and entry.status else None
    what: dict[str, Cell | str | None] = {
        "Model": filtered("model", entry.model),
        "Asked for": entry.requested_model if entry.requested_model != entry.model else None,
        "Upstream": entry.upstream,
        "Protocol": entry.protocol and f"{entry.protocol}{', streamed' if entry.stream else ''}",
        "Service tier": entry.service_tier,
        "Batch": filtered("batch_id", entry.batch_id),
        "Region": filtered("region", entry.region),
        "HTTP status": str(entry.status or ""),
        "Provider's id": entry.upstream_response_id,
        "Counts from": display.label(entry.usage_source),
        "Tokens": f"{figures_of(entry).input_tokens:,} in, {entry.output_tokens:,} out",
        "Of which reasoning": f"{entry.reasoning_tokens:,}" if entry.reasoning_tokens else None,
        "Units": display.units(entry.usage.units),
        "Unread": "\n".join(view.unread),
        "First token after": None if entry.first_token_ms is None else f"{entry.first_token_ms:,} ms",
        "Took": None if took_ms is None else f"{took_ms / 1000:,.1f} s",
    }
    title = "Booking"
    if not request.principal.sees_costs:
        title, who["Customer"], what["Upstream"] = "Details", None, None
    if not is_request:
        return [Facts(title, who)]
    return [Facts(title, who, span="half"), Facts("Request", what, span="half")]
