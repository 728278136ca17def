"""Commands for webhooks. A running server sends what they queue."""

from typing import Annotated

import typer

from metering.api import webhooks as endpoints
from metering.cli.generated import generate, generate_reader
from metering.cli.shell import Shell, command
from metering.operations import webhooks as operations
from metering.webhooks import deliveries
from metering.webhooks.views import delivery_view

WebhookId = Annotated[str, typer.Argument(metavar="WEBHOOK_ID")]

generate(operations.update_webhook, arguments="WEBHOOK_ID")
generate(operations.rotate_webhook, arguments="WEBHOOK_ID")
generate(operations.delete_webhook, arguments="WEBHOOK_ID")
generate(operations.send_test_event, "id", "event_id", "type", "state", arguments="WEBHOOK_ID")
generate(operations.retry_delivery, "id", "event_id", "type", "state", arguments="WEBHOOK_ID DELIVERY_ID")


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


generate_reader("webhooks list", endpoints.list_webhooks)
