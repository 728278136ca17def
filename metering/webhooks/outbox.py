"""Writes an event, and a pending delivery for each endpoint that wants it."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import msgspec
import sqlalchemy as sa

from metering.core.times import format_time, now_ms
from metering.db import Cached, Database, upsert
from metering.db.interning import digest
from metering.webhooks.tables import webhook_deliveries, webhook_events, webhooks

CACHE = "webhooks"

EventType = Literal[
    "budget.threshold_reached",
    "budget.exhausted",
    "balance.low",
    "credit.expiring",
    "model.unpriced",
    "invoice.issued",
    "credit_note.issued",
    "payment.received",
    "invoice.paid",
    "invoice.overdue",
]
EVENT_TYPES: tuple[EventType, ...] = get_args(EventType)

_ENABLED = sa.select(webhooks.c.id, webhooks.c.events).where(webhooks.c.enabled)


def announce(connection: sa.Connection, type: EventType, once_key: str, data: Mapping[str, Any]) -> None:
    """Does nothing if an event of this type had the same `once_key`, or if no endpoint wants it."""
    wanting = [webhook_id for webhook_id, events in connection.execute(_ENABLED) if not events or type in events]
    if wanting:
        enqueue(connection, wanting, type, once_key, data)


def enqueue(
    connection: sa.Connection, webhook_ids: Sequence[str], type: str, once_key: str, data: Mapping[str, Any]
) -> str | None:
    """Returns the new event's id, or None if it is a duplicate."""
    at_ms = now_ms()
    event = upsert(connection, webhook_events).values(
        id=f"msg_{secrets.token_hex(12)}",
        type=type,
        once_digest=digest(f"{type} {once_key}"),
        body=msgspec.json.encode({"type": type, "timestamp": format_time(at_ms), "data": data}).decode(),
        created_at_ms=at_ms,
    )
    event_id: str | None = connection.scalar(event.on_conflict_do_nothing().returning(webhook_events.c.id))
    if event_id:
        pending = {"event_id": event_id, "state": "pending", "next_attempt_at_ms": at_ms, "attempts": []}
        connection.execute(webhook_deliveries.insert(), [{"webhook_id": each, **pending} for each in webhook_ids])
    return event_id


def wanted_types_of(db: Database) -> Cached[frozenset[str]]:
    """The types that some endpoint wants, so that the writer need not look for the others."""
    return db.cached(CACHE, _load_wanted)


def _load_wanted(connection: sa.Connection) -> frozenset[str]:
    return frozenset(type for _, events in connection.execute(_ENABLED) for type in events or EVENT_TYPES)
