"""Webhooks and their deliveries as the API and the command line show them."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from metering.core.times import format_known_time, format_time
from metering.webhooks.deliveries import Delivery, State
from metering.webhooks.endpoints import Webhook


class WebhookView(msgspec.Struct, frozen=True):
    id: str
    url: str
    events: tuple[str, ...]
    enabled: bool
    created_at: str


class WebhookWithSecret(WebhookView, frozen=True):
    """The secret is shown only this once."""

    secret: str


class AttemptView(msgspec.Struct, frozen=True):
    at: str
    duration_ms: int
    status: int | None
    error: str | None


class DeliveryView(msgspec.Struct, frozen=True):
    """`event_id` is the `webhook-id` header, and `payload` the body."""

    id: int
    webhook_id: str
    event_id: str
    type: str
    state: State
    created_at: str
    next_attempt_at: str | None
    attempts: list[AttemptView]
    payload: dict[str, Any]


def webhook_view(webhook: Webhook) -> WebhookView:
    return WebhookView(webhook.id, webhook.url, webhook.events, webhook.enabled, format_time(webhook.created_at_ms))


def webhook_with_secret(webhook: Webhook) -> WebhookWithSecret:
    return WebhookWithSecret(**asdict(webhook_view(webhook)), secret=webhook.secret)


def delivery_view(delivery: Delivery) -> DeliveryView:
    return DeliveryView(
        id=delivery.id,
        webhook_id=delivery.webhook_id,
        event_id=delivery.event_id,
        type=delivery.type,
        state=delivery.state,
        created_at=format_time(delivery.created_at_ms),
        next_attempt_at=format_known_time(delivery.next_attempt_at_ms),
        attempts=[
            AttemptView(format_time(attempt.at_ms), attempt.duration_ms, attempt.status, attempt.error)
            for attempt in delivery.attempts
        ],
        payload=msgspec.json.decode(delivery.body),
    )
