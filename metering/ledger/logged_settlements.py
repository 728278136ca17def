"""Settlements that neither the journal nor the database could take: as lines of the log, and from there to entries."""

import json
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from metering.core.errors import Invalid
from metering.core.times import format_time, now_ms
from metering.db.bulk import lookup_batches
from metering.ledger import segments, settled_records
from metering.ledger.posting import Ledger
from metering.ledger.records import Record

_MESSAGE = "This settlement could not be stored. `metering settlements import` enters it from this log."


class _Line(msgspec.Struct, frozen=True):
    time: str
    level: str
    message: str
    ledger_id: str
    settlement: Record


class Imported(msgspec.Struct, frozen=True):
    found: int
    entered: int
    """The rest were in the ledger already, or were set aside."""
    unreadable_lines: list[int]
    """The numbers of the lines that name a settlement and are cut short, or have other text before or after it."""


def log_line(ledger_id: str, journal_line: bytes) -> str:
    """It leaves out the end user, since a name in a log cannot be forgotten."""
    record = segments.decode(journal_line)
    record = replace(record, request=replace(record.request, end_user=None))
    line = _Line(format_time(now_ms()), "error", _MESSAGE, ledger_id, record)
    # A caller chooses the model's name and the tags. Unlike msgspec, `json` escapes all that a terminal could obey.
    return json.dumps(msgspec.to_builtins(line), separators=(",", ":"))


def import_settlements(ledger: Ledger, log: Iterable[bytes]) -> Imported:
    """Enters the settlements in a server's log, and skips its other lines. It is idempotent."""
    records: dict[str, Record] = {}
    unreadable = []
    for number, text in enumerate(log, 1):
        if b'"settlement":' not in text:
            continue
        try:
            # Only a whole line counts: other lines quote a model's name, which a caller could make look like this.
            line = msgspec.json.decode(text, type=_Line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            unreadable.append(number)
            continue
        if line.ledger_id != ledger.id:
            raise Invalid(f"Line {number} is of another ledger, so nothing was entered. Pass that server's --config.")
        records[line.settlement.request.id] = line.settlement
    entered = 0
    for ids in lookup_batches(list(records)):
        entries = settled_records.enter(ledger, [records[request_id] for request_id in ids], ids)
        entered += len({entry.request_id for entry in entries})
    return Imported(len(records), entered, unreadable)
