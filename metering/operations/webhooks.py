"""Changing webhooks, and queueing their deliveries."""

from metering.operations.runner import Context, operation
from metering.webhooks import deliveries, endpoints
from metering.webhooks.endpoints import NewWebhook, WebhookChange
from metering.webhooks.views import (
    DeliveryView,
    WebhookView,
    WebhookWithSecret,
    delivery_view,
    webhook_view,
    webhook_with_secret,
)


@operation("webhooks create", "POST /webhooks", creates=True)
def create_webhook(context: Context, body: NewWebhook) -> WebhookWithSecret:
    """Create a webhook, and show its signing secret once."""
    return webhook_with_secret(endpoints.create_webhook(context.connection, body))


@operation("webhooks update", "PATCH /webhooks/{id}")
def update_webhook(context: Context, id: str, body: WebhookChange) -> WebhookView:
    """Change, disable or enable a webhook."""
    return webhook_view(endpoints.update_webhook(context.connection, id, body))


@operation("webhooks delete", "DELETE /webhooks/{id}")
def delete_webhook(context: Context, id: str) -> WebhookView:
    """Delete a webhook and its log."""
    return webhook_view(endpoints.delete_webhook(context.connection, id))


@operation("webhooks rotate", "POST /webhooks/{id}/rotate")
def rotate_webhook(context: Context, id: str) -> WebhookWithSecret:
    """Replace a webhook's secret. The old one signs too for 24 hours."""
    return webhook_with_secret(endpoints.rotate_webhook(context.connection, id))


@operation("webhooks test", "POST /webhooks/{id}/test", creates=True)
def send_test_event(context: Context, id: str) -> DeliveryView:
    """Queue a test event, for a running server to send."""
    return delivery_view(deliveries.send_test(context.connection, id))


@operation("webhooks retry", "POST /webhooks/{id}/deliveries/{delivery_id}/retry")
def retry_delivery(context: Context, id: str, delivery_id: int) -> DeliveryView:
    """Queue a delivery again."""
    return delivery_view(deliveries.retry(context.connection, id, delivery_id))
