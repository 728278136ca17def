"""Each delivery of an event to an endpoint, with its attempts."""

import secrets
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import msgspec
import sqlalchemy as sa

from metering.core.errors import Conflict, NotFound
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.db.bulk import lookup_batches
from metering.webhooks.endpoints import Webhook, get_webhook
from metering.webhooks.outbox import enqueue
from metering.webhooks.tables import webhook_deliveries, webhook_events

State = Literal["pending", "delivered", "failed"]

TIMEOUT_S = 15
"""How long an attempt may take."""

_DELIVERIES = sa.select(
    webhook_deliveries, webhook_events.c.type, webhook_events.c.body, webhook_events.c.created_at_ms
).join_from(webhook_deliveries, webhook_events, webhook_events.c.id == webhook_deliveries.c.event_id)


class Attempt(msgspec.Struct, frozen=True):
    """One attempt to deliver. It has the endpoint's HTTP `status`, or an `error` that quotes nothing from it."""

    at_ms: int
    duration_ms: int
    status: int | None = None
    error: str | None = None

    @property
    def succeeded(self) -> bool:
        return 200 <= (self.status or 0) < 300

    @property
    def answer(self) -> str:
        return self.error or f"HTTP {self.status}"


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


class Listed(msgspec.Struct, frozen=True):
    """Enough of a delivery to search for it."""

    id: int
    event_id: str
    type: str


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
    search: str | None = None,
    before: int | None = None,
    limit: int | None = None,
) -> list[Delivery]:
    """Newest first. Each word of `search` must be in the event's id or type."""
    where = [webhook_deliveries.c.webhook_id == get_webhook(connection, webhook_id).id]
    if state is not None:
        where.append(webhook_deliveries.c.state == state)
    for word in check_text(search or "", "search", may_be_empty=True).split():
        where.append((webhook_events.c.id + " " + webhook_events.c.type).icontains(word, autoescape=True))
    if before is not None:
        where.append(webhook_deliveries.c.id < before)
    return read_deliveries(connection, *where, limit=limit)


def get_delivery(connection: sa.Connection, webhook_id: str, delivery_id: int) -> Delivery:
    its_own = webhook_deliveries.c.webhook_id == get_webhook(connection, webhook_id).id
    found = 0 < delivery_id < 2**63 and read_deliveries(connection, its_own, webhook_deliveries.c.id == delivery_id)
    if not found:
        raise NotFound(f"The webhook {webhook_id} has no delivery {delivery_id}.")
    return found[0]


def index_of(connection: sa.Connection, webhook_id: str, state: State | None) -> list[Listed]:
    """All of a webhook's deliveries, newest first, without their bodies and attempts."""
    columns = webhook_deliveries.c
    query = _DELIVERIES.with_only_columns(columns.id, columns.event_id, webhook_events.c.type)
    query = query.where(columns.webhook_id == webhook_id, *([columns.state == state] if state else []))
    return [Listed(*row) for row in connection.execute(query.order_by(columns.id.desc()))]


def deliveries_listed(connection: sa.Connection, listed: Sequence[Listed]) -> list[Delivery]:
    found = []
    for ids in lookup_batches([each.id for each in listed]):
        found += read_deliveries(connection, webhook_deliveries.c.id.in_(ids))
    return found


def count_deliveries(connection: sa.Connection, webhook_id: str | None = None) -> Counter[tuple[str, str]]:
    """By webhook and state."""
    groups = webhook_deliveries.c.webhook_id, webhook_deliveries.c.state
    query = sa.select(*groups, sa.func.count()).group_by(*groups)
    rows = connection.execute(query if webhook_id is None else query.where(groups[0] == webhook_id))
    return Counter({(webhook, state): count for webhook, state, count in rows})


def send_test(connection: sa.Connection, webhook_id: str) -> Delivery:
    """Queues a `webhook.test` event for this endpoint alone."""
    require_enabled(get_webhook(connection, webhook_id, lock=True))
    event_id = enqueue(connection, [webhook_id], "webhook.test", secrets.token_hex(), {"webhook_id": webhook_id})
    return read_deliveries(connection, webhook_deliveries.c.event_id == event_id)[0]


def retry(connection: sa.Connection, webhook_id: str, delivery_id: int) -> Delivery:
    """Makes a delivery due now, whatever its state, under the same event id."""
    require_enabled(get_webhook(connection, webhook_id, lock=True))
    _make_due(connection, webhook_deliveries.c.id == get_delivery(connection, webhook_id, delivery_id).id)
    return get_delivery(connection, webhook_id, delivery_id)


def retry_failed(connection: sa.Connection, webhook_id: str) -> int:
    """Makes all of a webhook's failed deliveries due now, and counts them."""
    require_enabled(get_webhook(connection, webhook_id, lock=True))
    return _make_due(connection, webhook_deliveries.c.webhook_id == webhook_id, webhook_deliveries.c.state == "failed")


def require_enabled(webhook: Webhook) -> None:
    if not webhook.enabled:
        raise Conflict(f"The webhook {webhook.id} is disabled. Enable it first.")


def _make_due(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> int:
    due = webhook_deliveries.update().where(*where).values(state="pending", next_attempt_at_ms=now_ms())
    return connection.execute(due).rowcount
