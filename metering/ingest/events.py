"""Validates usage events and posts them to the ledger, skipping duplicates."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import replace

from metering.accounts import Key, keyring_of
from metering.core.config import Config, Upstream
from metering.core.errors import Conflict, Invalid
from metering.core.text import check_tags, check_text
from metering.core.times import now_ms, parse_time
from metering.db.bulk import texts_in
from metering.ingest.receipts import Charged, Receipt, receipt_for
from metering.ledger.archive_tables import archived_events
from metering.ledger.archived import Archive, Archived, archives_in
from metering.ledger.entries import TOKEN_FIELDS, Entry
from metering.ledger.entry_pricing import charge_for, flags_with, priced
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.ledger.tables import books, end_users, entries
from metering.meter import PROTOCOLS
from metering.pricing import book_of, check_provider, consistent, load_rates, provider_of, region_of, warm
from metering.pricing.model_names import region_prefix
from metering.usage.quantities import format_units, parse_quantities
from metering.usage.readings import Usage
from metering.usage.units import DETAILS

MAX_EVENTS = 1_000
MAX_COUNT = 10**12
CLOCK_SKEW_MS = 5_000

AMBIGUOUS_INPUT = (
    "is refused, because providers disagree on whether it includes cached tokens. "
    "Give uncached_input_tokens, cache_read_tokens and cache_write_tokens, which do not overlap."
)

_REMEMBERED = 20_000
_USED = (*TOKEN_FIELDS, "units")
_TOTALS = attrgetter(*TOKEN_FIELDS)
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_OUR_OWN_ID = re.compile("req_[0-9a-f]{20}|evt:key_")
_NO_BREAK_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")

_Names = tuple[str, str | None, str | None, str | None]
"""An event's model, upstream, service tier and region."""

if TYPE_CHECKING:
    Protocol = str
else:
    Protocol = Literal[tuple(sorted(PROTOCOLS))]


class UsageEvent(msgspec.Struct, frozen=True, kw_only=True):
    """One request's usage. `id` is unique within the key. The counts are those of an entry, and none is required."""

    id: str
    key_id: str
    model: str
    started_at: str
    uncached_input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    details: dict[str, int] | None = None
    units: (
        Annotated[dict[str, str | int], Meta(description="Quantities by name, as decimal strings or integers.")] | None
    ) = None
    upstream: str | None = None
    protocol: Protocol | None = None
    service_tier: str | None = None
    region: str | None = None
    tags: dict[str, str] | None = None
    end_user: str | None = None
    input_tokens: Annotated[int, Meta(description=f"This {AMBIGUOUS_INPUT}")] | None = None


class _EventEntry(Entry, frozen=True, kw_only=True, array_like=True):
    """It is staged without the names of its fields."""


class CheckedEvent(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An event that is ready to be priced and posted."""

    where: str
    """Its position in the request or the file, for error messages."""
    entry: _EventEntry
    """`request_id` is made from the event's id, and `record_id` from its content."""
    tags: dict[str, str]
    end_user: str | None


class Checker:
    """Validates the events of one request or file. What they have in common, such as a model, is checked once."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        keyring = keyring_of(ledger.db)
        with ledger.db.read() as connection:
            # Revoked and expired keys are here too, since past usage may be imported for them.
            self._keys = keyring.current(connection).by_id
        remembered = lru_cache(maxsize=_REMEMBERED)
        self._names, self._end_user, self._tags = remembered(_names), remembered(_end_user), remembered(_tags)
        self._blank = remembered(self._blank_entry)

    def check(self, event: UsageEvent, where: str) -> CheckedEvent:
        try:
            return self._checked(event, where)
        except Invalid as error:
            raise Invalid(f"{where}: {error.message}") from None

    def _checked(self, event: UsageEvent, where: str) -> CheckedEvent:
        usage = _usage(event)
        event_id = check_text(_normalized(event.id), "id")
        names = self._names(event.model, event.upstream, event.service_tier, event.region)
        end_user = self._end_user(event.end_user)
        tags = self._tags(*event.tags.items()) if event.tags else {}
        key, blank = self._blank(event.key_id, event.protocol, names)
        at_ms, started_at_ms = now_ms(), parse_time(event.started_at, "started_at", self._ledger.zone)
        if started_at_ms > at_ms + CLOCK_SKEW_MS:
            raise Invalid(f'started_at: "{event.started_at[:40]}" is in the future. Check its time zone.')
        # The hash covers only what was sent, so a duplicate still matches after the key's tags or the settings change.
        model, upstream, service_tier, region = names
        content = (key.id, event_id, model, started_at_ms, usage, tags, end_user is not None)
        optional = (upstream, event.protocol, service_tier, *([region] if region else []))
        entry = replace(
            blank,
            request_id=f"evt:{key.id}:{event_id}",
            record_id=f"event:{hashlib.sha256(_encode_sorted(content + optional)).hexdigest()[:32]}",
            started_at_ms=started_at_ms,
            settled_at_ms=at_ms,
            uncached_input_tokens=usage.uncached_input_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.output_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            details=usage.details or None,
            units=format_units(usage.units) if usage.units else None,
        )
        return CheckedEvent(where, entry, tags | key.tags, end_user)

    def _blank_entry(self, key_id: str, protocol: str | None, names: _Names) -> tuple[Key, _EventEntry]:
        """The key, and what the entries of all events with these names have in common."""
        if (key := self._keys.get(_normalized(key_id))) is None:
            # The value is not repeated, because people give a secret in its place.
            raise Invalid('key_id: there is no such key. `metering keys list` shows the ids, which begin with "key_".')
        model, name, service_tier, region = names
        upstream = _upstream(self._ledger.config, key, name, model)
        return key, _EventEntry(
            key_id=key.id,
            customer_id=key.customer_id,
            upstream=name,
            provider=provider_of(upstream) if upstream else name and _provider_named(name),
            protocol=protocol,
            requested_model=model,
            model=model,
            service_tier=service_tier,
            started_at_ms=0,
            settled_at_ms=0,
            outcome="completed",
            usage_source="imported",
            region=region or (region_of(upstream, model) if upstream else region_prefix(model)),
        )


def post_events(ledger: Ledger, events: Sequence[CheckedEvent]) -> Receipt:
    """Posts the events that are new, in one transaction."""
    prepare_pricing(ledger, events)
    with ledger.transaction() as txn:
        posted = post_new_events(txn, new_events(txn.connection, events))
    return receipt_for(posted, ledger.zone, len(events) - len(posted))


def prepare_pricing(ledger: Ledger, events: Sequence[CheckedEvent]) -> None:
    """Loads the prices, which must not happen under the ledger's lock."""
    book_of(ledger.db)
    for provider in {event.entry.provider for event in events}:
        warm(provider)


def post_new_events(txn: LedgerTransaction, events: Sequence[CheckedEvent]) -> list[Charged]:
    posted = txn.post(priced(txn, _entries(txn, events)))
    rates = load_rates(txn.connection, {n for entry in posted for n in (entry.cost_rates_id, entry.sell_rates_id)})
    return [(each, rates.get(each.cost_rates_id or 0), rates.get(each.sell_rates_id or 0)) for each in posted]


def preview_events(ledger: Ledger, events: Sequence[CheckedEvent]) -> Receipt:
    """What posting these new events would come to, at the present prices. It writes nothing."""
    cache = book_of(ledger.db)
    with ledger.db.read() as connection:
        book = cache.current(connection)
        closed_until_ms = connection.execute(sa.select(books.c.closed_until_ms)).scalar_one()
    charged: list[Charged] = []
    for event in events:
        charge = charge_for(book, ledger.currency, event.entry)
        flags = flags_with(event.entry, charge)
        booked_at_ms = max(event.entry.started_at_ms, closed_until_ms)
        entry = replace(event.entry, amount_nanos=charge.amount_nanos, flags=flags, booked_at_ms=booked_at_ms)
        charged.append((entry, charge.cost_rates, charge.sell_rates))
    return receipt_for(charged, ledger.zone)


def new_events(connection: sa.Connection, events: Sequence[CheckedEvent]) -> list[CheckedEvent]:
    """Drops duplicates, within the batch or of the ledger. A known id with different content is a `Conflict`."""
    ids, archives = _array([event.entry.request_id for event in events]), archives_in(connection)
    # What `check_duplicate` needs of each known event, by request id.
    known: dict[str | None, tuple[str | None, str | None, str]] = {}
    for table, place in [(entries, "the ledger"), *([(archived_events, "an archive")] if archives else [])]:
        found = connection.execute(_known_in(connection.dialect.name, table), ids)
        known |= {request: (content, name, place) for request, content, name in found}
    new = []
    for event in events:
        if event.entry.request_id in known:
            check_duplicate(event, *known[event.entry.request_id])
        else:
            known[event.entry.request_id] = event.entry.record_id, event.end_user, event.where
            new.append(event)
    _check_not_copied(connection, new, archives)
    return new


@cache
def _known_in(dialect: str, table: sa.Table) -> sa.Executable:
    return (
        sa.select(table.c.request_id, table.c.record_id, end_users.c.text)
        .outerjoin(end_users, end_users.c.id == table.c.end_user_id)
        .where(_has_id(dialect, table), *([entries.c.kind == "usage"] if table is entries else []))
    )


def _check_not_copied(connection: sa.Connection, events: Sequence[CheckedEvent], archives: Sequence[Archive]) -> None:
    """Refuses an event that was made from an entry. One that adds other usage under a request's id is let through."""
    for suspect in (event for event in events if archives and _OUR_OWN_ID.match(_event_id(event))):
        if found := [each for each in archives if each.holds(suspect.entry.started_at_ms)]:
            raise Archived(found, f"So {suspect.where} cannot be checked, though its id looks like that of an entry.")
    ids = _array(list(map(_event_id, events)))
    if not (namesakes := connection.execute(_usage_by_id(connection.dialect.name), ids).all()):
        return
    by_id = {(_event_id(event), event.entry.key_id): event for event in events}
    for request_id, key_id, *used in namesakes:
        event = by_id.get((request_id, key_id))
        if event and any(used) and used == [getattr(event.entry, name) for name in _USED]:
            raise Conflict(
                f'{event.where}: "{request_id}" is a request that the ledger has already, with the same usage. '
                "It would be charged twice. Leave it out."
            )


@cache
def _usage_by_id(dialect: str) -> sa.Executable:
    used = (entries.c[name] for name in _USED)
    return sa.select(entries.c.request_id, entries.c.key_id, *used).where(_has_id(dialect, entries))


def _has_id(dialect: str, table: sa.Table) -> sa.ColumnElement[bool]:
    """The ids go as one JSON array, from `_array`. A parameter for each would cost more than looking them up."""
    each = texts_in(dialect, sa.bindparam("ids", type_=sa.Text))
    if dialect == "sqlite":
        return table.c.request_id.in_(each)
    return table.c.request_id == sa.any_(sa.func.array(each.scalar_subquery()))


def _array(request_ids: Sequence[str | None]) -> dict[str, str]:
    return {"ids": msgspec.json.encode(request_ids).decode()}


def _event_id(event: CheckedEvent) -> str:
    return (event.entry.request_id or "").split(":", 2)[2]


def check_duplicate(event: CheckedEvent, record_id: str | None, end_user: str | None, earlier_place: str) -> None:
    # The end user's name is left out of `record_id`, where it could not be erased. An erased name matches any name.
    if record_id != event.entry.record_id or end_user not in (None, event.end_user):
        raise Conflict(
            f'{event.where}: the id "{_event_id(event)}" is already in {earlier_place} for this key, with other '
            "content. Give each event an id of its own; an entry is corrected by an adjustment."
        )


def _normalized(text: str) -> str:
    """Undoes the invisible changes that editors make to text, since a changed id would be charged again."""
    return (text if text.isascii() else unicodedata.normalize("NFC", text).translate(_NO_BREAK_SPACES)).strip()


def _names(model: str, upstream: str | None, service_tier: str | None, region: str | None) -> _Names:
    return (
        check_text(_normalized(model), "model"),
        None if upstream is None else check_text(_normalized(upstream), "upstream"),
        None if service_tier is None else check_text(_normalized(service_tier), "service_tier"),
        None if region is None else check_text(_normalized(region).lower(), "region"),
    )


def _end_user(name: str | None) -> str | None:
    return None if name is None else check_text(_normalized(name), "end_user")


def _tags(*pairs: tuple[str, str]) -> dict[str, str]:
    return check_tags({_normalized(name): _normalized(value) for name, value in pairs})


def _usage(event: UsageEvent) -> Usage:
    if event.input_tokens is not None:
        raise Invalid(f"input_tokens {AMBIGUOUS_INPUT}")
    totals: tuple[int, int, int, int, int] = _TOTALS(event)
    details = event.details or {}
    if details or min(totals) < 0 or max(totals) > MAX_COUNT:
        for name in details.keys() - DETAILS.keys():
            raise Invalid(f'details: "{name[:40]}" is not one of {", ".join(DETAILS)}.')
        for name, count in (*zip(TOKEN_FIELDS, totals, strict=True), *details.items()):
            if not 0 <= count <= MAX_COUNT:
                raise Invalid(f"{name} must be from 0 to {MAX_COUNT:,}.")
        details = {name: count for name, count in details.items() if count}
    units = parse_quantities({name: str(used) for name, used in event.units.items()}) if event.units else {}
    usage = Usage(*totals, details, units)
    if usage.reasoning_tokens > usage.output_tokens:
        raise Invalid("reasoning_tokens is more than output_tokens, which must include it.")
    if usage.details and consistent(usage) != usage:
        raise Invalid("a count in details is more than the total that must include it.")
    return usage


def _upstream(config: Config, key: Key, name: str | None, model: str) -> Upstream | None:
    """The named upstream, or else the one that the proxy would have chosen."""
    for upstream in config.upstreams:
        if name is None:
            chosen = key.allows_upstream(upstream.name) and upstream.serves(model)
        else:
            chosen = upstream.name == name
        if chosen:
            return upstream
    return None


def _provider_named(upstream: str) -> str | None:
    """Past usage may name a provider that is no longer configured as an upstream."""
    try:
        return check_provider(upstream)
    except Invalid:
        return None


def _entries(txn: LedgerTransaction, events: Sequence[CheckedEvent]) -> list[Entry]:
    tag_set_ids = txn.tag_set_ids(event.tags for event in events)
    end_user_ids = txn.end_user_ids([event.end_user for event in events])
    return [
        replace(event.entry, tag_set_id=tag_set_id, end_user_id=end_user_id)
        for event, tag_set_id, end_user_id in zip(events, tag_set_ids, end_user_ids, strict=True)
    ]
