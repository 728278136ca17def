"""Turns journal records into entries. It is idempotent: posting a record again changes nothing.

A record with an outcome is a request's final settlement. One without is the last known progress of a request whose
worker died. It is posted as `interrupted`, and is corrected if a later record turns up. One that names deferred work
may make no entry at all: see `deferred_work.py`.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from metering.core.money import format_decimal
from metering.core.times import now_ms
from metering.db import DatabaseUnavailable, upsert
from metering.db.bulk import Meanwhile
from metering.ledger import cache_lifetimes, deferred_work, holds, segments, tables
from metering.ledger.entries import Entry, correction, entry_of, join_flags, with_usage
from metering.ledger.entry_pricing import charge_for, divided, priced
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.ledger.records import Record
from metering.ledger.steps import divide_by_model
from metering.pricing import PriceBook, Subject, rate
from metering.usage.quantities import format_units
from metering.usage.readings import Reading, Usage

log = logging.getLogger(__name__)

_RECOVERED = "recovered:"
_NOTHING_SEEN = Reading(flags=("usage_unknown",))
_NO_CHARGE: dict[str, Any] = {
    **dict.fromkeys(("steps", "reported_cost", "cost_rates_id", "sell_rates_id")),
    "usage_source": "none",
    "flags": "",
    "cost_nanos": 0,
    "amount_nanos": 0,
}
_CLOSE = tables.open_requests.delete().where(tables.open_requests.c.request_id.in_(sa.bindparam("ids", expanding=True)))


def enter(
    ledger: Ledger, records: Sequence[Record], were_open: Sequence[str], meanwhile: Meanwhile = None
) -> list[Entry]:
    """Posts the records, each of a different request, and removes the ids in `were_open` from the open requests.

    Returns the new entries. A record that the database rejects is set aside, and does not hold up the rest.
    """
    try:
        return commit(ledger, records, were_open, meanwhile)
    except DatabaseUnavailable:
        raise
    except Exception as error:
        if len(records) == 1:
            set_aside(ledger, segments.encode(records[0]), error, records[0])
            return []
    halves = records[: len(records) // 2], records[len(records) // 2 :]
    return [entry for half in halves for entry in enter(ledger, half, [record.request.id for record in half])]


def commit(
    ledger: Ledger, records: Sequence[Record], were_open: Sequence[str], meanwhile: Meanwhile = None
) -> list[Entry]:
    """Like `enter`, but in one transaction, so a rejected record fails them all."""
    try:
        return _commit(ledger, records, were_open, meanwhile, some_are_known=False)
    except sa.exc.IntegrityError:
        # Nearly every request is new, so none is looked up until the unique constraint says that one is not.
        return _commit(ledger, records, were_open, meanwhile, some_are_known=True)


def amount_of(book: PriceBook, currency: str, record: Record) -> int | None:
    """What the record's entries will add up to by this book. Null if any is unpriced, or comes later."""
    request, reading = record.request, record.reading or _NOTHING_SEEN
    if record.deferred and record.reading is None:
        return None
    # Nearly every plain answer takes this way, which costs a third of making its entry.
    if reading.source == "provider" and not (reading.steps or reading.flags):
        names = request.customer_id, request.upstream, request.provider, request.model, reading.model or request.model
        subject = Subject(*names, reading.service_tier, request.started_at_ms, reading.region or request.region)
        return rate(book, currency, subject, reading.usage, reading.reported_cost).amount_nanos
    parts = (part for entry in _entries_of(record, None, None) for part in divided(book, currency, entry))
    amounts = [charge_for(book, currency, part).amount_nanos for part in parts]
    return None if None in amounts else sum(filter(None, amounts))


def set_aside(ledger: Ledger, line: bytes, error: Exception, record: Record | None = None) -> None:
    cause = getattr(error, "orig", error)
    reason = ascii(f"{type(cause).__name__}: {cause}".partition("\n")[0])[1:-1][:300]
    row = {"id": hashlib.sha256(line).hexdigest()[:16], "set_aside_at_ms": now_ms(), "reason": reason, "record": line}
    # The ledger's lock keeps its worker from restoring the hold meanwhile: see `budgets.unsynced_holds`.
    with ledger.transaction() as txn:
        connection = txn.connection
        if record:
            row |= {"request_id": record.request.id, "started_at_ms": record.request.started_at_ms}
            connection.execute(_CLOSE, {"ids": [record.request.id]})
            holds.release(connection, [record.request.id])
        connection.execute(upsert(connection, tables.set_aside).values(row).on_conflict_do_nothing())
    log.error("Journal record %s was set aside (%s). See `metering set-aside list`.", row["id"], reason)


def _commit(
    ledger: Ledger, records: Sequence[Record], were_open: Sequence[str], meanwhile: Meanwhile, some_are_known: bool
) -> list[Entry]:
    with ledger.transaction() as txn:
        if any(record.deferred or record.cache for record in records):
            records = list(filter(None, (_noted(txn, record) for record in records)))
        entries = _entries(txn, records)
        if some_are_known:
            entries = _deduplicate(txn, records, entries)
        if were_open:
            txn.connection.execute(_CLOSE, {"ids": were_open})
        return txn.post(entries, meanwhile)


def _noted(txn: LedgerTransaction, record: Record) -> Record | None:
    if record.deferred:
        return deferred_work.note(txn, record)
    return cache_lifetimes.note(txn, record) if record.cache else record


def _entries(txn: LedgerTransaction, records: Sequence[Record]) -> list[Entry]:
    tag_set_ids = txn.tag_set_ids(record.request.tags for record in records)
    end_user_ids = txn.end_user_ids([record.request.end_user for record in records])
    entries = priced(txn, list(chain.from_iterable(map(_entries_of, records, tag_set_ids, end_user_ids))))
    unanswered = {record.request.id: record for record in records if record.status is None}
    for index, entry in enumerate(entries if unanswered else ()):
        # The upstream never answered, so this model may not exist. As unpriced usage it would block the month's close.
        if entry.amount_nanos is None and entry.request_id in unanswered and not entry.output_tokens:
            unknown = replace(unanswered[entry.request_id], reading=_NOTHING_SEEN)
            (entries[index],) = priced(txn, _entries_of(unknown, entry.tag_set_id, entry.end_user_id))
    return entries


def _entries_of(record: Record, tag_set_id: int | None, end_user_id: int | None) -> list[Entry]:
    request, reading = record.request, record.reading or _NOTHING_SEEN
    usage = reading.usage
    # It is built in steps, as Python passes more than 15 keywords through a dictionary, at three times the cost.
    entry = Entry(
        request_id=request.id,
        key_id=request.key_id,
        customer_id=request.customer_id,
        upstream=request.upstream,
        provider=request.provider,
        protocol=request.protocol,
        requested_model=request.model,
        status=record.status,
        stream=request.stream,
        started_at_ms=request.started_at_ms,
        settled_at_ms=record.at_ms,
        first_token_ms=record.first_token_ms,
        outcome=record.outcome or "interrupted",
        batch_id=request.batch_id,
    )
    entry = replace(
        entry,
        model=reading.model or request.model,
        service_tier=reading.service_tier,
        upstream_response_id=reading.response_id,
        usage_source=reading.source,
        uncached_input_tokens=usage.uncached_input_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
        reasoning_tokens=usage.reasoning_tokens,
        details=usage.details or None,
        tag_set_id=tag_set_id,
        end_user_id=end_user_id,
        region=reading.region or request.region,
    )
    if not record.outcome:
        entry = replace(entry, record_id=f"{_RECOVERED}{request.id}:{record.at_ms}")
    if reading.flags or reading.unread:
        entry = replace(entry, flags=join_flags(*reading.flags), unread=list(reading.unread) or None)
    if reading.reported_cost is not None:
        entry = replace(entry, reported_cost=format_decimal(reading.reported_cost))
    if usage.units:
        entry = replace(entry, units=format_units(usage.units))
    return divide_by_model(entry, reading.steps) if reading.steps else [entry]


def _deduplicate(txn: LedgerTransaction, records: Sequence[Record], entries: Sequence[Entry]) -> list[Entry]:
    """Keeps the entries of new requests, drops duplicates, and turns later records into corrections."""
    ids = [record.request.id for record in records]
    known = tables.entries.c.request_id.in_(ids) | tables.entries.c.parent_request_id.in_(ids)
    stored = txn.connection.execute(tables.entries.select().where(known).order_by(tables.entries.c.id))
    histories, settled = _by_request(map(entry_of, stored)), _by_request(entries)
    result = []
    for record in records:
        history, new = histories[record.request.id], settled[record.request.id]
        if not history:
            result += new
        elif _supersedes(record, new, history):
            result += _corrections(history, new)
    return result


def _by_request(entries: Iterable[Entry]) -> defaultdict[str | None, list[Entry]]:
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry.parent_request_id or entry.request_id].append(entry)
    return grouped


def _corrections(history: list[Entry], new: list[Entry]) -> list[Entry]:
    """Replaces all of a request's live entries. One that the later record does not have is replaced by nothing."""
    live = {past.request_id: past for past in history}
    first = replace(new[0], record_id=new[0].record_id or f"settled:{new[0].request_id}")
    # A name that was forgotten meanwhile stays forgotten.
    better = {entry.request_id: replace(entry, end_user_id=history[-1].end_user_id) for entry in (first, *new[1:])}
    result = []
    for request_id, past in live.items():
        right = better.pop(request_id, None) or replace(with_usage(past, Usage()), outcome=first.outcome, **_NO_CHARGE)
        result += correction(past, right, "A later record of the request was found.", now_ms())
    return result + list(better.values())


def _supersedes(record: Record, new: list[Entry], history: list[Entry]) -> bool:
    basis = next((past.record_id for past in reversed(history) if past.record_id), "")
    if not basis.startswith(_RECOVERED):
        return False
    later = record.at_ms > int(basis.rpartition(":")[2])
    return record.outcome is not None or (later and _used(new) != _used(history))


def _used(entries: list[Entry]) -> dict[str | None, Usage]:
    """The usage of the last entry with each id, if it has any."""
    last = {entry.request_id: entry.usage for entry in entries}
    return {request_id: usage for request_id, usage in last.items() if usage != Usage()}
