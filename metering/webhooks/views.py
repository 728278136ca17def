"""Webhooks and their deliveries as the API and the command line show them."""

from typing import Any

import msgspec

from metering.core.views import view_from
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
    return view_from(WebhookView, webhook)


def webhook_with_secret(webhook: Webhook) -> WebhookWithSecret:
    return view_from(WebhookWithSecret, webhook)


def delivery_view(delivery: Delivery) -> DeliveryView:
    attempts = [view_from(AttemptView, attempt) for attempt in delivery.attempts]
    return view_from(DeliveryView, delivery, attempts=attempts, payload=msgspec.json.decode(delivery.body))
