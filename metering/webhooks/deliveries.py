"""Each delivery of an event to an endpoint, with its attempts."""

import secrets
from typing import Literal

import msgspec
import sqlalchemy as sa

from metering.core.errors import Conflict, NotFound
from metering.core.times import now_ms
from metering.webhooks.endpoints import get_webhook
from metering.webhooks.outbox import enqueue
from metering.webhooks.tables import webhook_deliveries, webhook_events

State = Literal["pending", "delivered", "failed"]

_DELIVERIES = sa.select(
    webhook_deliveries, webhook_events.c.type, webhook_events.c.body, webhook_events.c.created_at_ms
).join_from(webhook_deliveries, webhook_events, webhook_events.c.id == webhook_deliveries.c.event_id)


class Attempt(msgspec.Struct, frozen=True):
    """One attempt to deliver. It has the endpoint's HTTP `status`, or an `error` that quotes nothing from it."""

    at_ms: int
    duration_ms: int
    status: int | None = None
    error: str | None = None


class Delivery(msgspec.Struct, frozen=True):
    id: int
    webhook_id: str
    event_id: str
    type: str
    body: str
    created_at_ms: int
    state: State
    next_attempt_at_ms: int | None
    attempts: tuple[Attempt, ...]


def read_deliveries(
    connection: sa.Connection, *where: sa.ColumnElement[bool], limit: int | None = None
) -> list[Delivery]:
    """Newest first."""
    rows = connection.execute(_DELIVERIES.where(*where).order_by(webhook_deliveries.c.id.desc()).limit(limit))
    return [msgspec.convert(row, Delivery, from_attributes=True) for row in rows]


def list_deliveries(
    connection: sa.Connection,
    webhook_id: str,
    *,
    state: State | None = None,
    before: int | None = None,
    limit: int | None = None,
) -> list[Delivery]:
    """Newest first."""
    where = [webhook_deliveries.c.webhook_id == get_webhook(connection, webhook_id).id]
    if state is not None:
        where.append(webhook_deliveries.c.state == state)
    if before is not None:
        where.append(webhook_deliveries.c.id < before)
    return read_deliveries(connection, *where, limit=limit)


def send_test(connection: sa.Connection, webhook_id: str) -> Delivery:
    """Queues a `webhook.test` event for this endpoint alone."""
    _require_enabled(connection, webhook_id)
    event_id = enqueue(connection, [webhook_id], "webhook.test", secrets.token_hex(), {"webhook_id": webhook_id})
    return read_deliveries(connection, webhook_deliveries.c.event_id == event_id)[0]


def retry(connection: sa.Connection, webhook_id: str, delivery_id: int) -> Delivery:
    """Makes a delivery due now, whatever its state, under the same event id."""
    this = (webhook_deliveries.c.id == delivery_id) & (webhook_deliveries.c.webhook_id == webhook_id)
    _require_enabled(connection, webhook_id)
    due = webhook_deliveries.update().where(this).values(state="pending", next_attempt_at_ms=now_ms())
    if not 0 < delivery_id < 2**63 or not connection.execute(due).rowcount:
        raise NotFound(f"The webhook {webhook_id} has no delivery {delivery_id}.")
    return read_deliveries(connection, this)[0]


def _require_enabled(connection: sa.Connection, webhook_id: str) -> None:
    if not get_webhook(connection, webhook_id, lock=True).enabled:
        raise Conflict(f"The webhook {webhook_id} is disabled. Enable it first.")
