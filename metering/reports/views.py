"""An entry as the API and the exports show it."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, UnsetType

from metering.core.money import format_known
from metering.core.pacing import paced
from metering.core.times import format_time
from metering.db.bulk import lookup_batches
from metering.ledger.entries import Entry, Kind, Outcome
from metering.ledger.tables import end_users, tag_sets
from metering.pricing import cost_rates_view, load_rates, sell_rates_view
from metering.usage.readings import UsageSource

COST_FIELDS = ("cost", "reported_cost", "cost_rates")


class EntryView(msgspec.Struct, frozen=True, kw_only=True):
    """One line of the ledger. `cost`, `reported_cost` and `cost_rates` are left out for those who may not see costs."""

    id: int
    kind: Kind
    request_id: str | None
    key_id: str | None
    customer_id: str
    upstream: str | None
    protocol: str | None
    requested_model: str | None
    model: str | None
    service_tier: str | None
    upstream_response_id: str | None
    status: int | None
    stream: bool
    started_at: str
    settled_at: str
    booked_at: str
    first_token_ms: int | None
    outcome: Outcome | None
    usage_source: UsageSource
    flags: list[str]
    requests: int
    uncached_input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    reasoning_tokens: int
    details: dict[str, int]
    currency: str
    cost: str | UnsetType | None = UNSET
    amount: str | None
    reported_cost: str | UnsetType | None = UNSET
    cost_rates: dict[str, Any] | UnsetType | None = UNSET
    sell_rates: dict[str, Any] | None
    tags: dict[str, str]
    end_user: str | None
    corrects: int | None
    reason: str | None
    category: str | None
    # Exports have these fields as columns, in this order, so a new one goes at the end.
    units: dict[str, str]
    region: str | None
    parent_request_id: str | None
    unread: list[str]
    batch_id: str | None


def entry_views(connection: sa.Connection, entries: Sequence[Entry], currency: str, *, costs: bool) -> list[EntryView]:
    """The views of a page of entries. Their tags, end users and rates are looked up once for the page."""
    texts = texts_by_id(connection, tag_sets, (entry.tag_set_id for entry in entries))
    tags = {number: msgspec.json.decode(text) for number, text in texts.items()}
    names = texts_by_id(connection, end_users, (entry.end_user_id for entry in entries))
    rates = load_rates(connection, (n for entry in entries for n in (entry.cost_rates_id, entry.sell_rates_id)))
    cost_rates = {number: cost_rates_view(found) for number, found in rates.items()}
    sell_rates = {number: sell_rates_view(found, sees_costs=costs) for number, found in rates.items()}

    def view(entry: Entry) -> EntryView:
        return EntryView(
            id=entry.id,
            kind=entry.kind,
            request_id=entry.request_id,
            key_id=entry.key_id,
            customer_id=entry.customer_id,
            upstream=entry.upstream,
            protocol=entry.protocol,
            requested_model=entry.requested_model,
            model=entry.model,
            service_tier=entry.service_tier,
            upstream_response_id=entry.upstream_response_id,
            status=entry.status,
            stream=entry.stream,
            started_at=(started_at := format_time(entry.started_at_ms)),
            settled_at=format_time(entry.settled_at_ms),
            booked_at=started_at if entry.booked_at_ms == entry.started_at_ms else format_time(entry.booked_at_ms),
            first_token_ms=entry.first_token_ms,
            outcome=entry.outcome,
            usage_source=entry.usage_source,
            flags=entry.flag_list,
            requests=entry.requests,
            uncached_input_tokens=entry.uncached_input_tokens,
            cache_read_tokens=entry.cache_read_tokens,
            cache_write_tokens=entry.cache_write_tokens,
            output_tokens=entry.output_tokens,
            reasoning_tokens=entry.reasoning_tokens,
            details=entry.details or {},
            currency=currency,
            cost=format_known(entry.cost_nanos) if costs else UNSET,
            amount=format_known(entry.amount_nanos),
            reported_cost=entry.reported_cost if costs else UNSET,
            cost_rates=cost_rates.get(entry.cost_rates_id or 0) if costs else UNSET,
            sell_rates=sell_rates.get(entry.sell_rates_id or 0),
            tags=tags.get(entry.tag_set_id or 0, {}),
            end_user=names.get(entry.end_user_id or 0),
            corrects=entry.corrects,
            reason=entry.reason if costs or not _is_about_cost(entry) else None,
            category=entry.category,
            units=entry.units or {},
            region=entry.region,
            parent_request_id=entry.parent_request_id,
            unread=entry.unread or [],
            batch_id=entry.batch_id,
        )

    return paced(view, entries)


def _is_about_cost(entry: Entry) -> bool:
    """An adjustment that charges the customer nothing. Its reason can only be about our cost, and may well state it."""
    return entry.kind == "adjustment" and not entry.amount_nanos and bool(entry.cost_nanos)


def texts_by_id(connection: sa.Connection, table: sa.Table, ids: Iterable[int | None]) -> dict[int, str]:
    """Looks up tag sets or end users. Null ids and erased names are skipped."""
    query = sa.select(table.c.id, table.c.text).where(table.c.text.is_not(None))
    batches = lookup_batches(list({number for number in ids if number is not None}))
    found = (connection.execute(query.where(table.c.id.in_(batch))).all() for batch in batches)
    return {number: text for rows in found for number, text in rows}
