"""Commands for webhooks. A running server sends what they queue."""

from typing import Annotated, Any

import typer

from metering.cli.shell import Shell, command
from metering.webhooks import EVENT_TYPES, deliveries, endpoints
from metering.webhooks.views import delivery_view, webhook_view, webhook_with_secret

WebhookId = Annotated[str, typer.Argument(metavar="WEBHOOK_ID")]
Events = Annotated[
    list[str] | None, typer.Option("--event", "--events", help=f"Only these, of {', '.join(EVENT_TYPES)}.")
]

_URL_HELP = "Where events are posted."


@command("webhooks create")
def create(shell: Shell, url: Annotated[str, typer.Option(help=_URL_HELP)], events: Events = None) -> None:
    """Create a webhook, and print its signing secret once."""
    new = endpoints.NewWebhook(url=url, events=_types(events or []))
    _show_secret(shell, endpoints.create_webhook(shell.ledger.db, new))


@command("webhooks list")
def list_webhooks(shell: Shell) -> None:
    """List webhooks, oldest first."""
    with shell.ledger.db.read() as connection:
        found = endpoints.list_webhooks(connection)
    shell.show([webhook_view(webhook) for webhook in found])


@command("webhooks update")
def update(
    shell: Shell,
    webhook_id: WebhookId,
    url: Annotated[str | None, typer.Option(help=_URL_HELP)] = None,
    events: Events = None,
    enabled: Annotated[bool | None, typer.Option("--enable/--disable", help="Whether it gets events.")] = None,
) -> None:
    """Change a webhook. `--event ""` gives it every type."""
    settings: dict[str, Any] = {"url": url, "events": _types(events) if events else None, "enabled": enabled}
    change = endpoints.WebhookChange(**{field: value for field, value in settings.items() if value is not None})
    shell.show(webhook_view(endpoints.update_webhook(shell.ledger.db, webhook_id, change)))


@command("webhooks rotate")
def rotate(shell: Shell, webhook_id: WebhookId) -> None:
    """Replace a webhook's secret. The old one signs too for 24 hours."""
    _show_secret(shell, endpoints.rotate_webhook(shell.ledger.db, webhook_id))


@command("webhooks delete")
def delete(shell: Shell, webhook_id: WebhookId) -> None:
    """Delete a webhook and its log."""
    shell.show(webhook_view(endpoints.delete_webhook(shell.ledger.db, webhook_id)))


@command("webhooks test")
def send_test(shell: Shell, webhook_id: WebhookId) -> None:
    """Queue a test event for a running server to send."""
    shell.show(delivery_view(deliveries.send_test(shell.ledger.db, webhook_id)), "id", "event_id", "type", "state")


@command("webhooks deliveries")
def list_deliveries(
    shell: Shell,
    webhook_id: WebhookId,
    state: Annotated[deliveries.State | None, typer.Option(help="Only these.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="The most to show.")] = 100,
) -> None:
    """List a webhook's deliveries, newest first."""
    with shell.ledger.db.read() as connection:
        found = [
            delivery_view(each) for each in deliveries.list_deliveries(connection, webhook_id, state=state, limit=limit)
        ]
    if shell.json or not found:
        shell.show(found)
        return
    rows = [
        [
            each.id,
            each.created_at,
            each.type,
            each.state,
            len(each.attempts),
            [attempt.error or f"HTTP {attempt.status}" for attempt in each.attempts[-1:]],
            each.next_attempt_at,
        ]
        for each in found
    ]
    shell.table(["id", "created_at", "type", "state", "attempts", "last_answer", "next_attempt_at"], rows)


@command("webhooks retry")
def retry(
    shell: Shell, webhook_id: WebhookId, delivery_id: Annotated[int, typer.Argument(metavar="DELIVERY_ID")]
) -> None:
    """Queue a delivery again."""
    shell.show(
        delivery_view(deliveries.retry(shell.ledger.db, webhook_id, delivery_id)), "id", "event_id", "type", "state"
    )


def _show_secret(shell: Shell, webhook: endpoints.Webhook) -> None:
    shell.show(webhook_with_secret(webhook))
    shell.say("Give the secret to the receiver now: it is not shown again.")


def _types(texts: list[str]) -> tuple[str, ...]:
    return tuple(",".join(texts).replace(",", " ").split())
