"""Entering usage that did not pass the proxy."""

from collections.abc import Callable, Iterator
from io import BufferedReader
from typing import Annotated

import msgspec
from msgspec import Meta

from metering.core.errors import Invalid
from metering.core.money import format_nanos
from metering.core.text import quoted_names
from metering.ingest.event_files import read_events
from metering.ingest.events import (
    MAX_EVENTS,
    CheckedEvent,
    Checker,
    UsageEvent,
    new_events,
    post_events,
    preview_events,
)
from metering.ingest.receipts import Receipt
from metering.ingest.staging import staging
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, Preview, operation
from metering.pricing.prices import known_units

_CHECKING_SHARE = 0.3
"""About how much of an import's time goes to checking the file."""


class EventBatch(msgspec.Struct, frozen=True):
    events: Annotated[list[UsageEvent], Meta(description=f"At most {MAX_EVENTS:,}.")]


class EventCounts(msgspec.Struct, frozen=True):
    accepted: int
    duplicates: int


@operation("events create", "POST /events")
def create_events(context: Context, body: EventBatch) -> EventCounts:
    """Enter usage that did not pass the proxy, all or none.

    It is idempotent. An id that its key already has with other content is a 409.
    """
    receipt = post_events(context.ledger, _checked(context.ledger, body))
    context.warnings += receipt.warnings
    return EventCounts(receipt.accepted, receipt.duplicates)


@create_events.on_preview
def _preview_batch(ledger: Ledger, body: EventBatch) -> Preview:
    events = _checked(ledger, body)
    with ledger.db.read() as connection:
        new = new_events(connection, events)
    return _preview(ledger, preview_events(ledger, new), [])


@operation("events import")
def import_events(context: Context, file: BufferedReader, name: str, size_bytes: int, dry_run: bool) -> Receipt:
    """Load a file of events. The whole file is checked first, and the import is idempotent."""
    receipt, notes = _load(context.ledger, file, name, size_bytes, dry_run, context.actor.on_progress)
    context.notes += notes
    context.warnings += receipt.warnings
    return receipt


@import_events.on_preview
def _preview_file(ledger: Ledger, file: BufferedReader, name: str, size_bytes: int, dry_run: bool) -> Preview:
    if dry_run:
        return Preview()
    if not file.seekable():
        return Preview([f"{name} can be read only once, so it is entered with no preview. `--dry-run` shows one."])
    receipt, notes = _load(ledger, file, name, size_bytes, True, lambda share: None)
    file.seek(0)
    return _preview(ledger, receipt, notes)


def _checked(ledger: Ledger, body: EventBatch) -> list[CheckedEvent]:
    if (count := len(body.events)) > MAX_EVENTS:
        raise Invalid(f"There are {count:,} events; the limit is {MAX_EVENTS:,}. Send them in several requests.")
    checker = Checker(ledger)
    return [checker.check(each, f"events[{n}]") for n, each in enumerate(body.events)]


def _load(
    ledger: Ledger, file: BufferedReader, name: str, size_bytes: int, dry_run: bool, report: Callable[[float], None]
) -> tuple[Receipt, list[str]]:
    """The receipt, and notes on what was skipped."""
    notes: list[str] = []
    with ledger.db.read() as connection:
        units = known_units(connection)

    def events() -> Iterator[tuple[str, UsageEvent]]:
        for number, event in enumerate(read_events(file, name, ledger.zone, notes.append, units)):
            if number % 1_000 == 0 and size_bytes:
                report(file.tell() / size_bytes * _CHECKING_SHARE)
            yield event

    with staging(ledger) as staged:
        staged.check(events())
        if not (staged.new or staged.duplicates):
            notes.append(f"{name} holds no events.")
        receipt = Receipt(duplicates=staged.duplicates)
        for batch in staged.preview() if dry_run else staged.post():
            receipt += batch
            report(_CHECKING_SHARE + (1 - _CHECKING_SHARE) * receipt.accepted / staged.new)
        return receipt, notes + staged.notes


def _preview(ledger: Ledger, receipt: Receipt, notes: list[str]) -> Preview:
    total = receipt.total
    if not total.events:
        return Preview()
    customers = quoted_names({customer_id for customer_id, _ in receipt.subtotals})
    effects = [f"New events: {total.events:,}, for {customers}. Entries are never deleted, only corrected."]
    if priced := total.events - total.unpriced:
        effects.append(f"The {priced:,} with a price come to {format_nanos(total.amount_nanos)} {ledger.currency}.")
    return Preview(effects + notes, receipt.warnings)
