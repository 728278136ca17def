"""Validates usage events and posts them to the ledger, skipping duplicates."""

import hashlib
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from metering.accounts import Key, keyring_of
from metering.core.config import Config, Upstream
from metering.core.errors import Conflict, Invalid
from metering.core.text import check_tags, check_text
from metering.core.times import now_ms, parse_time
from metering.ingest.receipts import Receipt, receipt_for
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

_TEXTS = ("id", "key_id", "model", "upstream", "service_tier", "region", "end_user")
_NO_BREAK_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")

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


class CheckedEvent(msgspec.Struct, frozen=True, array_like=True):
    """An event that is ready to be priced and posted."""

    where: str
    """Its position in the request or the file, for error messages."""
    entry: Entry
    """`request_id` is made from the event's id, and `record_id` from its content."""
    tags: dict[str, str]
    end_user: str | None


def keys_by_id(ledger: Ledger) -> dict[str, Key]:
    """Every key, including revoked and expired ones, since past usage may be imported for them."""
    keyring = keyring_of(ledger.db)
    with ledger.db.read() as connection:
        return keyring.current(connection).by_id


def check_event(ledger: Ledger, keys: dict[str, Key], event: UsageEvent, where: str) -> CheckedEvent:
    try:
        return _checked(ledger, keys, _normalized(event), where)
    except Invalid as error:
        raise Invalid(f"{where}: {error.message}") from None


def post_events(ledger: Ledger, events: Sequence[CheckedEvent]) -> Receipt:
    """Posts the events that are new, in one transaction."""
    book_of(ledger.db)
    for provider in {event.entry.provider for event in events}:
        warm(provider)
    with ledger.transaction() as txn:
        posted = txn.post(priced(txn, _entries(txn, new_events(txn.connection, events))))
        rates = load_rates(txn.connection, (n for entry in posted for n in (entry.cost_rates_id, entry.sell_rates_id)))
    charged = ((each, rates.get(each.cost_rates_id or 0), rates.get(each.sell_rates_id or 0)) for each in posted)
    return receipt_for(charged, ledger.zone, len(events) - len(posted))


def preview_events(ledger: Ledger, events: Sequence[CheckedEvent]) -> Receipt:
    """What posting these new events would come to, at the present prices. It writes nothing."""
    cache = book_of(ledger.db)
    with ledger.db.read() as connection:
        book = cache.current(connection)
        closed_until_ms = connection.execute(sa.select(books.c.closed_until_ms)).scalar_one()
    charged = []
    for event in events:
        charge = charge_for(book, ledger.currency, event.entry)
        flags = flags_with(event.entry, charge)
        booked_at_ms = max(event.entry.started_at_ms, closed_until_ms)
        entry = msgspec.structs.replace(
            event.entry, amount_nanos=charge.amount_nanos, flags=flags, booked_at_ms=booked_at_ms
        )
        charged.append((entry, charge.cost_rates, charge.sell_rates))
    return receipt_for(charged, ledger.zone)


def new_events(connection: sa.Connection, events: Sequence[CheckedEvent]) -> list[CheckedEvent]:
    """Drops duplicates, within the batch or of the ledger. A known id with different content is a `Conflict`."""
    query = (
        sa.select(entries.c.request_id, entries.c.record_id, end_users.c.text)
        .outerjoin(end_users, end_users.c.id == entries.c.end_user_id)
        .where(entries.c.request_id.in_([event.entry.request_id for event in events]), entries.c.kind == "usage")
    )
    known = {request: (content, name, "the ledger") for request, content, name in connection.execute(query)}
    new = []
    for event in events:
        if event.entry.request_id in known:
            check_duplicate(event, *known[event.entry.request_id])
        else:
            known[event.entry.request_id] = event.entry.record_id, event.end_user, event.where
            new.append(event)
    _check_not_copied(connection, new)
    return new


def _check_not_copied(connection: sa.Connection, events: Sequence[CheckedEvent]) -> None:
    """Refuses an event that was made from an entry. One that adds other usage under a request's id is let through."""
    by_id = {(_event_id(event), event.entry.key_id): event for event in events}
    counts = (*TOKEN_FIELDS, "units")
    query = sa.select(entries.c.request_id, entries.c.key_id, *(entries.c[name] for name in counts))
    for request_id, key_id, *used in connection.execute(query.where(entries.c.request_id.in_([n for n, _ in by_id]))):
        event = by_id.get((request_id, key_id))
        if event and any(used) and used == [getattr(event.entry, name) for name in counts]:
            raise Conflict(
                f'{event.where}: "{request_id}" is a request that the ledger has already, with the same usage. '
                "It would be charged twice. Leave it out."
            )


def _event_id(event: CheckedEvent) -> str:
    return (event.entry.request_id or "").split(":", 2)[2]


def check_duplicate(event: CheckedEvent, record_id: str | None, end_user: str | None, earlier_place: str) -> None:
    # The end user's name is left out of `record_id`, where it could not be erased. An erased name matches any name.
    if record_id != event.entry.record_id or end_user not in (None, event.end_user):
        raise Conflict(
            f'{event.where}: the id "{_event_id(event)}" is already in {earlier_place} for this key, with other '
            "content. Give each event an id of its own; an entry is corrected by an adjustment."
        )


def _normalized(event: UsageEvent) -> UsageEvent:
    """Undoes the invisible changes that editors make to text, since a changed id would be charged again."""
    texts = {name: _normalized_text(text) for name in _TEXTS if (text := getattr(event, name))}
    tags = event.tags and {_normalized_text(name): _normalized_text(value) for name, value in event.tags.items()}
    if "region" in texts:
        texts["region"] = texts["region"].lower()
    return msgspec.structs.replace(event, tags=tags, **texts)


def _normalized_text(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFC", text).translate(_NO_BREAK_SPACES)).strip()


def _checked(ledger: Ledger, keys: dict[str, Key], event: UsageEvent, where: str) -> CheckedEvent:
    usage = _usage(event)
    for name in ("id", "model", "upstream", "service_tier", "region", "end_user"):
        if (text := getattr(event, name)) is not None:
            check_text(text, name)
    tags = check_tags(event.tags or {})
    if (key := keys.get(event.key_id)) is None:
        # The value is not repeated, because people give a secret in its place.
        raise Invalid('key_id: there is no such key. `metering keys list` shows the ids, which begin with "key_".')
    at_ms, started_at_ms = now_ms(), parse_time(event.started_at, "started_at", ledger.zone)
    if started_at_ms > at_ms + CLOCK_SKEW_MS:
        raise Invalid(f'started_at: "{event.started_at[:40]}" is in the future. Check its time zone.')
    # The hash covers only what was sent, so a duplicate still matches after the key's tags or the settings change.
    content = (key.id, event.id, event.model, started_at_ms, usage, tags, event.end_user is not None)
    optional = (event.upstream, event.protocol, event.service_tier, *filter(None, [event.region]))
    content_text = msgspec.json.encode((*content, *optional), order="sorted")
    upstream = _upstream(ledger.config, key, event)
    entry = Entry(
        request_id=f"evt:{key.id}:{event.id}",
        record_id=f"event:{hashlib.sha256(content_text).hexdigest()[:32]}",
        key_id=key.id,
        customer_id=key.customer_id,
        upstream=event.upstream,
        provider=provider_of(upstream) if upstream else event.upstream and _provider_named(event.upstream),
        protocol=event.protocol,
        requested_model=event.model,
        model=event.model,
        service_tier=event.service_tier,
        started_at_ms=started_at_ms,
        settled_at_ms=at_ms,
        outcome="completed",
        usage_source="imported",
        details=usage.details or None,
        units=format_units(usage.units) or None,
        region=event.region or (region_of(upstream, event.model) if upstream else region_prefix(event.model)),
        **{name: getattr(usage, name) for name in TOKEN_FIELDS},
    )
    return CheckedEvent(where, entry, tags | key.tags, event.end_user)


def _usage(event: UsageEvent) -> Usage:
    if event.input_tokens is not None:
        raise Invalid(f"input_tokens {AMBIGUOUS_INPUT}")
    totals, details = {name: getattr(event, name) for name in TOKEN_FIELDS}, event.details or {}
    for name in details.keys() - DETAILS.keys():
        raise Invalid(f'details: "{name[:40]}" is not one of {", ".join(DETAILS)}.')
    for name, count in (totals | details).items():
        if not 0 <= count <= MAX_COUNT:
            raise Invalid(f"{name} must be from 0 to {MAX_COUNT:,}.")
    details = {name: count for name, count in details.items() if count}
    units = parse_quantities({name: str(used) for name, used in event.units.items()}) if event.units else {}
    usage = Usage(**totals, details=details, units=units)
    if usage.reasoning_tokens > usage.output_tokens:
        raise Invalid("reasoning_tokens is more than output_tokens, which must include it.")
    if usage.details and consistent(usage) != usage:
        raise Invalid("a count in details is more than the total that must include it.")
    return usage


def _upstream(config: Config, key: Key, event: UsageEvent) -> Upstream | None:
    """The named upstream, or else the one that the proxy would have chosen."""
    for upstream in config.upstreams:
        if event.upstream is None:
            chosen = key.allows_upstream(upstream.name) and upstream.serves(event.model)
        else:
            chosen = upstream.name == event.upstream
        if chosen:
            return upstream
    return None


@lru_cache(maxsize=256)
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
        msgspec.structs.replace(event.entry, tag_set_id=tag_set_id, end_user_id=end_user_id)
        for event, tag_set_id, end_user_id in zip(events, tag_set_ids, end_user_ids, strict=True)
    ]
