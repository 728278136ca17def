"""Endpoints for webhooks. Only an admin may read them, since a URL often holds a token."""

from metering.api.routing import Call, Created, Endpoints, Page, Paging
from metering.webhooks import deliveries
from metering.webhooks import endpoints as webhooks
from metering.webhooks.endpoints import NewWebhook, WebhookChange
from metering.webhooks.views import (
    DeliveryView,
    WebhookView,
    WebhookWithSecret,
    delivery_view,
    webhook_view,
    webhook_with_secret,
)

endpoints = Endpoints()


class DeliveryQuery(Paging, frozen=True):
    state: deliveries.State | None = None


@endpoints.post("/webhooks")
def create_webhook(call: Call, body: NewWebhook) -> Created[WebhookWithSecret]:
    """Create a webhook, and show its signing secret once."""
    return Created(webhook_with_secret(webhooks.create_webhook(call.ledger.db, body)))


@endpoints.get("/webhooks", "admin")
def list_webhooks(call: Call, query: Paging) -> Page[WebhookView]:
    """List webhooks, oldest first."""
    with call.ledger.db.read() as connection:
        found = webhooks.list_webhooks(connection, after=query.cursor, limit=query.limit + 1)
    return query.page([webhook_view(webhook) for webhook in found], lambda webhook: webhook.id)


@endpoints.get("/webhooks/{id}", "admin")
def get_webhook(call: Call, id: str) -> WebhookView:
    """Show a webhook."""
    with call.ledger.db.read() as connection:
        return webhook_view(webhooks.get_webhook(connection, id))


@endpoints.patch("/webhooks/{id}")
def update_webhook(call: Call, id: str, body: WebhookChange) -> WebhookView:
    """Change, disable or enable a webhook."""
    return webhook_view(webhooks.update_webhook(call.ledger.db, id, body))


@endpoints.delete("/webhooks/{id}")
def delete_webhook(call: Call, id: str) -> WebhookView:
    """Delete a webhook and its log."""
    return webhook_view(webhooks.delete_webhook(call.ledger.db, id))


@endpoints.post("/webhooks/{id}/rotate")
def rotate_webhook(call: Call, id: str) -> WebhookWithSecret:
    """Replace a webhook's secret. The old one signs too for 24 hours."""
    return webhook_with_secret(webhooks.rotate_webhook(call.ledger.db, id))


@endpoints.post("/webhooks/{id}/test")
def send_test_event(call: Call, id: str) -> Created[DeliveryView]:
    """Send a test event to a webhook."""
    return Created(delivery_view(deliveries.send_test(call.ledger.db, id)))


@endpoints.get("/webhooks/{id}/deliveries", "admin")
def list_deliveries(call: Call, id: str, query: DeliveryQuery) -> Page[DeliveryView]:
    """List a webhook's deliveries and their attempts, newest first."""
    with call.ledger.db.read() as connection:
        found = deliveries.list_deliveries(
            connection, id, state=query.state, before=query.after_number, limit=query.limit + 1
        )
    return query.page([delivery_view(delivery) for delivery in found], lambda delivery: delivery.id)


@endpoints.post("/webhooks/{id}/deliveries/{delivery_id}/retry")
def retry_delivery(call: Call, id: str, delivery_id: int) -> DeliveryView:
    """Send a delivery again now."""
    return delivery_view(deliveries.retry(call.ledger.db, id, delivery_id))
