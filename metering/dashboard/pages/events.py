"""Imports a file of usage events, after a preview.

Nothing is stored between the two steps: the preview carries the file, for the form that imports it.
"""

import io
from collections.abc import Sequence

from msgspec.structs import replace

from metering.accounts.tables import api_keys
from metering.core.errors import Invalid
from metering.core.times import month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Code, Field, Form, Link, Notice, Page, Row, Stat, Stats, Table
from metering.dashboard.form_data import CONFIRMED, Files, FormData, carrying
from metering.dashboard.page_request import PageRequest, number, quantities, url
from metering.dashboard.pages.keys import listed_keys, shown_keys, with_names
from metering.dashboard.routing import Done, screen
from metering.dashboard.stored_rows import Found, stored_rows
from metering.ingest.receipts import Receipt, Subtotal
from metering.operations.events import import_events
from metering.operations.runner import Outcome

_MOST_SUBTOTALS = 100


@screen("/events", "admin")
def events(request: PageRequest) -> Page:
    hint = (
        "CSV or JSON Lines, with id, key_id, model and started_at, and what was used: "
        "columns such as uncached_input_tokens, output_tokens or units.gpu_seconds."
    )
    form = Form(
        "Upload a file",
        [Field("file", "File of events", kind="files", hint=hint, required=True)],
        {"preview": "Preview"},
        "You see what it comes to before anything is entered. Events that the ledger has already are skipped.",
        folded=False,
    )
    key_id = key.id if (key := request.first_key(api_keys.c.revoked_at_ms.is_(None))) else "key_…"
    example = Code(
        "An example",
        "id,key_id,model,started_at,uncached_input_tokens,output_tokens\n"
        f"job-1,{key_id},gpt-4o-mini,{request.this_month}-01 00:00,1200,300",
        f"Give each event an id of its own. A time with no offset is read in {request.zone}.",
    )
    return Page("Import events", [form, example, _keys(request)], "Usage that did not pass the proxy")


@events.action("preview")
def preview(request: PageRequest, form: FormData) -> Page:
    files = form.files
    outcome = _run(request, files, dry_run=True)
    receipt, total = outcome.result, outcome.result.total
    stats = [
        Stat("New events", display.count(total.events), f"{total.unpriced:,} unpriced"),
        Stat("Duplicates", display.count(receipt.duplicates), "In the ledger or twice in the file; skipped"),
        _amount_stat(request, total),
    ]
    buttons = {"preview": "Preview again"}
    note = "Nothing in this file is new."
    if total.events:
        buttons["import"] = f"Import {display.counted(total.events, 'event')}"
        note = "Nothing is entered yet. Once it is, it can be corrected, but not deleted."
    # This page is the confirmation, so the import asks for no other.
    fields = [carrying(files), Field(CONFIRMED, value="yes", kind="hidden")]
    blocks = [
        *(Notice(warning, "warn") for warning in outcome.warnings),
        Stats(stats),
        _skipped(outcome.notes) if outcome.notes else None,
        _subtotals(request, receipt),
        _months(request, receipt) if total.events else None,
        Form("Enter the events", fields, buttons, note, folded=False),
    ]
    links = [Link("Another file", request.path)]
    return replace(events.page(request), blocks=blocks, subtitle=f"Preview of {files[0][0]}", links=links)


@events.action("import")
def enter(request: PageRequest, form: FormData) -> Done:
    outcome = _run(request, form.files, dry_run=False)
    receipt, total = outcome.result, outcome.result.total
    amount = "" if total.unpriced == total.events > 0 else f" for {request.money(total.amount_nanos)}"
    message = f"Entered {display.counted(total.events, 'event')}{amount}, and skipped {receipt.duplicates:,}."
    # Past usage lies outside the month that the list of requests opens with.
    since = min((f"{booked}-01" for _, booked in receipt.months), default=None)
    return Done(" ".join([message, *outcome.notes]), url("requests", usage_source="imported", **{"from": since}))


def _run(request: PageRequest, files: Files, *, dry_run: bool) -> Outcome[Receipt]:
    if len(files) != 1:
        raise Invalid("Choose one file.")
    ((name, content),) = files
    return request.run(import_events, io.BufferedReader(io.BytesIO(content)), name, len(content), dry_run)


def _keys(request: PageRequest) -> Table:
    def make(listed: Sequence[Found]) -> list[Row]:
        keys = shown_keys(request, listed)
        request.look_up("key_id", (key.id for key in keys))
        notes = {key.id: request.name_of("customer_id", key.customer_id) for key in keys}
        return [[replace(request.key(id), note=note), Cell(id, code=True)] for id, note in notes.items()]

    found = listed_keys(request).order_by(api_keys.c.id)
    rows = stored_rows(request.ledger.db, found, with_names(found), make)
    return Table("keys", "The keys' ids", ["Key", "key_id"], rows, "There is no key yet. Create one.")


def _skipped(notes: list[str]) -> Table:
    return Table(
        "skipped", "Skipped", ["What and why"], [[note] for note in notes], most_rows=len(notes), csv_form="preview"
    )


def _amount_stat(request: PageRequest, total: Subtotal) -> Stat:
    if total.unpriced == total.events > 0:
        return Stat("Amount", "Unknown", "No event has a price")
    left_out = [f"{total.unpriced:,} unpriced"] if total.unpriced else []
    left_out += ["usage with no rate"] if total.without_rate else []
    note = f"Leaves out {' and '.join(left_out)}" if left_out else "At the prices of each event's time"
    return Stat("Amount", request.money(total.amount_nanos), note)


def _amount(request: PageRequest, each: Subtotal) -> Cell:
    if each.unpriced == each.events:
        return Cell("Unpriced", exact=None, tone="bad")
    note = f"without {each.unpriced:,} unpriced" if each.unpriced else "partly priced" if each.without_rate else ""
    return replace(request.amount(each.amount_nanos), note=note)


def _subtotals(request: PageRequest, receipt: Receipt) -> Table:
    found = sorted(receipt.subtotals.items(), key=lambda item: (not item[1].unpriced, -item[1].amount_nanos, item[0]))
    # A link to a next page could not carry the file, so the rest are only in the download.
    shown = found if request.get("csv") else found[:_MOST_SUBTOTALS]
    rows = [
        [
            request.customer(customer_id),
            Cell(model),
            quantities(each.units),
            *map(number, (each.events, each.unpriced, each.input_tokens, each.output_tokens)),
            _amount(request, each),
        ]
        for (customer_id, model), each in shown
    ]
    headings = ["Customer", "Model", "Units", "#Events", "#Unpriced", "#Input", "#Output", "#Amount"]
    note = f"The first {len(shown)} of {len(found):,} rows. The CSV has all." if len(shown) < len(found) else ""
    return Table("events", "What would be entered", headings, rows, "No event is new.", note=note, csv_form="preview")


def _months(request: PageRequest, receipt: Receipt) -> Table:
    def month(name: str, note: str = "") -> Cell:
        return Cell(display.month(month_bounds(name, request.zone)[0], request.zone), exact=name, note=note)

    rows = [
        [
            month(used),
            month(booked, "" if used == booked else "as late usage"),
            number(each.events),
            number(each.unpriced),
            _amount(request, each),
        ]
        for (used, booked), each in sorted(receipt.months.items())
    ]
    headings = ["Used in", "Billed in", "#Events", "#Unpriced", "#Amount"]
    return Table("months", "By month", headings, rows, most_rows=len(rows), csv_form="preview")
