"""The command that shows one request's arithmetic."""

import re
from decimal import Decimal
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
import typer

from metering.cli.shell import Shell, command
from metering.core.errors import Invalid, NotFound
from metering.core.money import format_decimal, format_known
from metering.core.text import check_text
from metering.ledger.archived import may_be_archived
from metering.ledger.entries import Entry, entry_of
from metering.ledger.entry_pricing import is_free, reported_cost_of
from metering.ledger.tables import entries
from metering.pricing import Line, Rates, lines, load_rates
from metering.pricing.explanation import describe
from metering.reports.filters import Filters
from metering.reports.flag_notes import flag_notes
from metering.reports.views import entry_views

_ABOUT = (
    "request_id",
    "customer_id",
    "key_id",
    "upstream",
    "requested_model",
    "model",
    "service_tier",
    "region",
    "batch_id",
    "started_at",
)


@command("entries show")
def show(
    shell: Shell,
    wanted: Annotated[str, typer.Argument(metavar="ID", help="A request's id, ours or the provider's, or an entry's.")],
) -> None:
    """Show one request's entries, corrections too, with their arithmetic unit by unit."""
    with shell.ledger.db.read() as connection:
        found = _entries_of(connection, check_text(wanted.strip(), "ID", max_chars=1024))
        if not found:
            archived = may_be_archived(connection)
            raise NotFound(f'There is no entry for "{wanted}". A request that is still open has none yet.{archived}')
        views = entry_views(connection, found, shell.ledger.currency, costs=True)
        stored = load_rates(connection, (n for entry in found for n in (entry.cost_rates_id, entry.sell_rates_id)))
    rates = [(stored.get(entry.cost_rates_id or 0), stored.get(entry.sell_rates_id or 0)) for entry in found]
    if shell.json:
        shell.show(
            [
                msgspec.to_builtins(view) | {"cost_lines": _lines(entry, cost), "sell_lines": _lines(entry, sell)}
                for entry, view, (cost, sell) in zip(found, views, rates, strict=True)
            ]
        )
        return
    first = [view for view in views if view.request_id == views[0].request_id][-1]
    shell.show(first, *(name for name in _ABOUT if getattr(first, name)))
    corrected = {entry.corrects for entry in found}
    if first.corrects:
        figures = f"an amount of {first.amount or 'unknown'} and a cost of {first.cost or 'unknown'}"
        shell.say(f"It has been corrected. It now stands as entry {first.id}, with {figures}. Its history follows.")
    for entry, (cost, sell) in zip(found, rates, strict=True):
        shell.say("")
        if entry.kind in ("adjustment", "credit_note"):
            amount = f"{format_known(entry.amount_nanos)} {shell.ledger.currency}"
            figures = f"{entry.kind} of {amount}, at a cost of {format_known(entry.cost_nanos)}"
            shell.say(f"Entry {entry.id}: {figures}: {entry.reason}")
            continue
        corrects = entry.corrects and f"corrects {entry.corrects} ({entry.reason})"
        facts = (entry.kind, corrects, entry.outcome, f"usage source {entry.usage_source}", *entry.flag_list)
        shell.say(f"Entry {entry.id}: {', '.join(fact for fact in facts if isinstance(fact, str))}")
        if entry.parent_request_id:
            shell.say(f"It is {entry.request_id}, the part of this request on {entry.model}.")
        if entry.units:
            shell.say(f"Units: {', '.join(f'{name}={used}' for name, used in entry.units.items())}")
        if entry.unread:
            shell.say(f"Unread: {', '.join(entry.unread)}")
        if entry.id not in corrected and entry.kind != "reversal":
            for flag, note in flag_notes(entry, cost, sell, costs=True).items():
                shell.say(f"{flag}: {note}")
        _show_figure(shell, "Cost", entry.cost_nanos, entry, cost)
        if sell and sell == cost:
            shell.say(
                f"Amount {format_known(entry.amount_nanos)} {shell.ledger.currency}, at cost: no sell price applied"
            )
        else:
            _show_figure(shell, "Amount", entry.amount_nanos, entry, sell)


def _show_figure(shell: Shell, title: str, nanos: int | None, entry: Entry, rates: Rates | None) -> None:
    figure = f"{title} {format_known(nanos)} {shell.ledger.currency}"
    if rates is None:
        why = (
            "what the provider waives"
            if "waived" in entry.flag_list
            else "an HTTP error, or a request with no known usage,"
        )
        free = f"{figure}: {why} is free"
        shell.say(free if is_free(entry) else f"{title} unknown: no price applied. See `prices explain`.")
        return
    shell.say(f"{figure}, from {describe(rates, shell.ledger.currency)}")
    if rows := _lines(entry, rates):
        shell.table(list(rows[0]), [list(row.values()) for row in rows])


def _entries_of(connection: sa.Connection, wanted: str) -> list[Entry]:
    def where(condition: sa.ColumnElement[bool]) -> list[Entry]:
        return [entry_of(row) for row in connection.execute(entries.select().where(condition).order_by(entries.c.id))]

    found = where(entries.c.request_id == wanted)
    if not found and re.fullmatch("[0-9]{1,18}", wanted):
        found = where(entries.c.id == int(wanted))
    if not found:
        found = where(Filters(search=wanted).condition())
        if len(ids := sorted({entry.parent_request_id or entry.request_id or "" for entry in found})) > 1:
            raise Invalid(f'{len(ids):,} requests have that id from their provider. Give ours, such as "{ids[0]}".')
    if found and (request_id := found[0].parent_request_id or found[0].request_id):
        return where(Filters(request_id=request_id).condition())
    return found


def _lines(entry: Entry, rates: Rates | None) -> list[dict[str, Any]]:
    return [
        {
            "unit": line.unit,
            "quantity": format_decimal(line.quantity) if isinstance(line.quantity, Decimal) else line.quantity,
            "unit_price": None if line.unit_price is None else format_decimal(line.unit_price),
            "per": line.per,
            "amount": format_decimal(line.amount),
            "note": _note(line, entry),
        }
        for line in (lines(rates, entry.usage, entry.requests, reported_cost_of(entry)) if rates else ())
    ]


def _note(line: Line, entry: Entry) -> str | None:
    if line.unit == "usage":
        return f"reported as {entry.reported_cost} USD"
    if line.rate_of:
        return f"at the rate of {line.rate_of}"
    return "no rate" if line.unit_price is None else None
