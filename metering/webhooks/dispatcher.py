"""Empties the outbox. Every worker runs this, and each attempt is claimed by one of them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

import sqlalchemy as sa

from metering.core.errors import NotFound
from metering.core.times import now_ms
from metering.db import Cached, Database, DatabaseUnavailable
from metering.ledger.posting import Ledger
from metering.webhooks.deliveries import TIMEOUT_S, Attempt, Delivery, read_deliveries
from metering.webhooks.endpoints import Webhook, amend, get_webhook, list_webhooks
from metering.webhooks.outbox import wanted_types_of
from metering.webhooks.tables import webhook_deliveries as deliveries

log = logging.getLogger(__name__)

GAPS_S = (5, 30, 300, 1_800, 2 * 3_600, 5 * 3_600, 10 * 3_600, 14 * 3_600, 20 * 3_600, 24 * 3_600)
"""The wait after each failed attempt. When they are used up, the delivery has failed."""

LOOK_EVERY_S = 0.5
# If a worker dies during an attempt, the delivery falls due again after this long.
_CLAIM_MS = (TIMEOUT_S + 5) * 1000
# The limit is for each endpoint, so that one that hangs delays no other.
_MOST_AT_ONCE = 4
_GONE = 410


async def deliver_forever(ledger: Ledger) -> None:
    """Runs until it is cancelled. With no enabled webhook it touches no database."""
    db = ledger.db
    sending: dict[asyncio.Task[None], str] = {}
    wanted: Cached[frozenset[str]] | None = None
    try:
        while True:
            try:
                wanted = wanted or await asyncio.to_thread(wanted_types_of, db)
                if wanted.value and not db.unavailable:
                    for webhook, delivery in await asyncio.to_thread(claim_due, db, Counter(sending.values())):
                        sending[asyncio.create_task(_attempt(db, webhook, delivery))] = webhook.id
            except DatabaseUnavailable:
                pass  # The writer reports the outage, and the outbox waits.
            except Exception:
                log.exception("The webhook outbox could not be read.")
            if not sending:
                await asyncio.sleep(LOOK_EVERY_S)
                continue
            done, _ = await asyncio.wait(sending, timeout=LOOK_EVERY_S, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                webhook_id = sending.pop(task)
                if error := task.exception():
                    log.error("A delivery to the webhook %s failed with %s.", webhook_id, type(error).__name__)
    finally:
        for task in sending:
            task.cancel()
        await asyncio.gather(*sending, return_exceptions=True)


def claim_due(db: Database, busy: Counter[str]) -> list[tuple[Webhook, Delivery]]:
    """Claims the oldest due deliveries, skipping endpoints that already have their most attempts under way."""
    due = deliveries.c.next_attempt_at_ms <= now_ms()
    with db.read() as connection:
        waiting = set(connection.scalars(sa.select(deliveries.c.webhook_id).where(due).distinct()))
        webhooks = list_webhooks(connection) if waiting else []
    claimed = []
    for webhook in webhooks:
        if webhook.id in waiting and webhook.enabled and (room := _MOST_AT_ONCE - busy[webhook.id]) > 0:
            oldest = sa.select(deliveries.c.id).where(due, deliveries.c.webhook_id == webhook.id)
            with db.write() as connection:
                ids = connection.scalars(oldest.order_by(deliveries.c.id).limit(room).with_for_update(skip_locked=True))
                these = deliveries.c.id.in_(list(ids))
                connection.execute(deliveries.update().where(these).values(next_attempt_at_ms=now_ms() + _CLAIM_MS))
                claimed += [(webhook, delivery) for delivery in reversed(read_deliveries(connection, these))]
    return claimed


def record(db: Database, claimed: Delivery, attempt: Attempt) -> None:
    """Logs an attempt, and decides when the next one is due."""
    this = deliveries.c.id == claimed.id
    with suppress(NotFound), db.write() as connection:  # The webhook may have been deleted meanwhile.
        webhook = get_webhook(connection, claimed.webhook_id, lock=True)
        (delivery,) = read_deliveries(connection, this)
        attempts = (*delivery.attempts, attempt)
        if delivery.state == "delivered" or attempt.succeeded:
            state, next_ms = "delivered", None
        elif webhook.enabled and attempt.status != _GONE and len(attempts) <= len(GAPS_S):
            state, next_ms = "pending", now_ms() + GAPS_S[len(attempts) - 1] * 1000
        else:
            state, next_ms = "failed", None
            log.warning("The event %s could not be delivered to the webhook %s.", delivery.event_id, webhook.id)
        outcome = {"state": state, "next_attempt_at_ms": next_ms, "attempts": attempts}
        connection.execute(deliveries.update().where(this).values(outcome))
        if attempt.status == _GONE:
            log.warning("The webhook %s answered 410 Gone, and is now disabled.", webhook.id)
            amend(connection, webhook, enabled=False)


def _load_sender() -> Callable[[Webhook, Delivery], Awaitable[Attempt]]:
    """Its HTTP client takes 8 MB, so a worker imports it only to deliver, and in a thread so that no stream stalls."""
    from metering.webhooks.signed_request import send

    return send


async def _attempt(db: Database, webhook: Webhook, delivery: Delivery) -> None:
    attempt = await (await asyncio.to_thread(_load_sender))(webhook, delivery)
    while True:
        # An attempt that is not recorded is made again, so it is worth waiting out an outage.
        with suppress(DatabaseUnavailable):
            if not db.unavailable:
                return await asyncio.to_thread(record, db, delivery, attempt)
        await asyncio.sleep(LOOK_EVERY_S)
