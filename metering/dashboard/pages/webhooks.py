"""Webhooks, their deliveries, and each delivery's attempts."""

from collections.abc import Sequence
from typing import get_args

import msgspec
from msgspec import UNSET

from metering.core.errors import NotFound
from metering.core.times import format_time, now_ms
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Code, Facts, Field, Form, Link, Notice, Page, Row, Rows, Table, Tone
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, number, url
from metering.dashboard.routing import Done, screen
from metering.operations import webhooks as operations
from metering.webhooks import EVENT_TYPES, EventType, deliveries
from metering.webhooks.deliveries import Delivery, Listed, State
from metering.webhooks.endpoints import NewWebhook, Webhook, WebhookChange, get_webhook, list_webhooks

_WHEN: dict[EventType, str] = {
    "budget.threshold_reached": "Spending reaches one of a budget's alerts",
    "budget.exhausted": "A budget is used up",
    "balance.low": "A customer's credit runs low",
    "credit.expiring": "A customer's credit is about to expire",
    "model.unpriced": "A model with no price is used",
    "invoice.issued": "An invoice is issued",
    "credit_note.issued": "A credit note is issued",
    "payment.received": "A payment is recorded",
    "invoice.paid": "An invoice is paid in full",
    "invoice.overdue": "An invoice becomes overdue",
}
_TONES: dict[State, Tone] = {"pending": "warn", "delivered": "good", "failed": "bad"}
_NONE_MEANS_ALL = "Tick the events that it should get. With none ticked it gets all."
_QUEUED = "A running server sends it within seconds. Reload to see the answer."


@screen("/webhooks", "admin")
def webhooks(request: PageRequest) -> Page:
    with request.ledger.db.read() as connection:
        found, counts = list_webhooks(connection), deliveries.count_deliveries(connection)
    rows: list[Row] = [
        [
            Cell(each.url, url("webhooks", each.id)),
            _events(each),
            *(number(counts[each.id, state]) for state in ("delivered", "pending", "failed")),
            _status(each),
        ]
        for each in found
    ]
    headings = ["URL", "Events", "#Delivered", "#Pending", "#Failed", "Status"]
    blocks = [
        Form("New webhook", _fields(), {"create": "Create webhook"}, _NONE_MEANS_ALL, folded=bool(found)),
        Table("webhooks", "All webhooks", headings, rows, "No webhooks yet."),
    ]
    return Page("Webhooks", blocks, "Alerts and issued documents, posted to a URL of yours and signed")


@webhooks.action("create")
def create(request: PageRequest, form: FormData) -> Done:
    new = NewWebhook(url=form.text("url"), events=tuple(name for name in EVENT_TYPES if form.text(name)))
    made = request.run(operations.create_webhook, new).result
    message = "Created the webhook."
    return Done(message, url("webhooks", made.id), made.secret)


@screen("/webhooks/{id}", "admin")
def webhook(request: PageRequest, id: str) -> Page:
    state = next((each for each in get_args(State) if each == request.get("state")), None)
    with request.ledger.db.read() as connection:
        found, counts = get_webhook(connection, id), deliveries.count_deliveries(connection, id)
        listed = deliveries.index_of(connection, id, state)
    old_until_ms = found.old_secret_signs_until(now_ms())
    facts: dict[str, Cell | str | None] = {
        "URL": Cell(found.url, code=True),
        "Events": _events(found),
        "Deliveries": ", ".join(f"{counts[id, each]:,} {each}" for each in ("delivered", "pending", "failed")),
        "Created": request.day(found.created_at_ms),
        "The old secret signs until": _moment(request, old_until_ms) if old_until_ms else None,
    }
    rotation = "You get a new secret, and the present one signs too for 24 hours."
    blocks = [
        Facts("Settings", facts),
        *_sending(found, counts[id, "failed"]),
        _deliveries(request, id, listed, state),
        Form("Edit", _fields(found), {"edit": "Save"}, _NONE_MEANS_ALL, edits=True),
        Form("Disable", [], {"disable": "Disable"}, "It gets no events until it is enabled.")
        if found.enabled
        else None,
        Form("Rotate the secret", [], {"rotate": "Rotate"}, rotation, is_final=True),
        Form("Delete the webhook", [], {"delete": "Delete"}, "Its deliveries go with it.", is_final=True),
    ]
    return Page("Webhook", blocks, id, parent=Link("Webhooks", url("webhooks")), badge=_status(found))


webhook.runs("test", operations.send_test_event, f"Queued a test event. {_QUEUED}", "webhooks/{webhook_id}")
webhook.runs("retry-failed", operations.retry_failed_deliveries, then="webhooks/{webhook_id}")
webhook.runs("rotate", operations.rotate_webhook, "Rotated. The receiver needs the new secret within 24 hours.")
webhook.runs("delete", operations.delete_webhook, "Deleted the webhook.", "webhooks")


@webhook.action("edit")
def edit(request: PageRequest, form: FormData, id: str) -> Done:
    with request.ledger.db.read() as connection:
        present = get_webhook(connection, id).events
    events = tuple(name for name in EVENT_TYPES if (name in present if name in form.untouched else form.text(name)))
    change = WebhookChange(url=UNSET if "url" in form.untouched else form.text("url"), events=events)
    request.run(operations.update_webhook, id, change)
    return Done("Saved.")


@webhook.action("disable")
def disable(request: PageRequest, form: FormData, id: str) -> Done:
    request.run(operations.update_webhook, id, WebhookChange(enabled=False))
    return Done("Disabled the webhook.")


@webhook.action("enable")
def enable(request: PageRequest, form: FormData, id: str) -> Done:
    request.run(operations.update_webhook, id, WebhookChange(enabled=True))
    return Done("Enabled the webhook.")


@screen("/webhooks/{id}/deliveries/{delivery_id}", "admin")
def delivery(request: PageRequest, id: str, delivery_id: str) -> Page:
    with request.ledger.db.read() as connection:
        owner, found = get_webhook(connection, id), deliveries.get_delivery(connection, id, _number(delivery_id))
    facts = {
        "Event": Cell(found.event_id, code=True, note="Its webhook-id header, the same in every attempt"),
        "To": Cell(owner.url, code=True),
        "Created": _moment(request, found.created_at_ms),
        "Next attempt": _moment(request, found.next_attempt_at_ms) if found.next_attempt_at_ms else None,
    }
    attempts = [
        [_moment(request, each.at_ms), number(each.duration_ms), Cell(each.answer)] for each in found.attempts[::-1]
    ]
    back = Link("Webhook", url("webhooks", id))
    blocks = [
        Facts("Delivery", facts),
        Form("Send it again", [], {"retry": "Retry now"}, folded=False)
        if owner.enabled
        else Notice("The webhook is disabled. To retry, enable it first.", "warn", back),
        Table("attempts", "Attempts", ["Time", "#Milliseconds", "Answer"], attempts, "None has been made yet."),
        Code("Body", msgspec.json.format(found.body)),
    ]
    return Page(found.type, blocks, f"Delivery {found.id}", parent=back, badge=_state(found))


@delivery.action("retry")
def retry(request: PageRequest, form: FormData, id: str, delivery_id: str) -> Done:
    request.run(operations.retry_delivery, id, _number(delivery_id))
    return Done(f"Queued the delivery. {_QUEUED}")


def _fields(found: Webhook | None = None) -> list[Field]:
    address, events = (found.url, found.events) if found else ("", ())
    return [
        Field("url", "URL", address, hint="Such as https://example.com/hooks/metering", required=True),
        *(Field(name, name, "true" if name in events else "", "check", hint=_WHEN[name]) for name in EVENT_TYPES),
    ]


def _sending(found: Webhook, failed: int) -> list[Form]:
    if not found.enabled:
        note = (
            "It gets no events, and those that happen meanwhile are never sent. An answer of 410 Gone disables it too."
        )
        return [Form("It is disabled", [], {"enable": "Enable"}, note, folded=False)]
    buttons = {"test": "Send a test event"} | ({"retry-failed": f"Retry {failed:,} failed"} if failed else {})
    return [Form("Send", [], buttons, folded=False)]


def _deliveries(request: PageRequest, webhook_id: str, listed: Sequence[Listed], state: State | None) -> Table:
    def make(shown: Sequence[Listed]) -> list[Row]:
        with request.ledger.db.read() as connection:
            found = deliveries.deliveries_listed(connection, shown)
        return [
            [
                Cell(each.type, url("webhooks", webhook_id, "deliveries", each.id)),
                Cell(each.event_id, code=True),
                _moment(request, each.created_at_ms),
                number(len(each.attempts)),
                each.attempts[-1].answer if each.attempts else BLANK,
                _moment(request, each.next_attempt_at_ms),
                _state(each),
            ]
            for each in found
        ]

    links = [
        Link(display.label(each or "all"), url("webhooks", webhook_id, state=each) + "#deliveries", each == state)
        for each in (None, *get_args(State))
    ]
    return Table(
        "deliveries",
        f"{display.label(state)} deliveries" if state else "Deliveries",
        ["Event", "Id", "Created", "#Attempts", "Last answer", "Next attempt", "Status"],
        Rows(listed, lambda each: f"{each.event_id} {each.type}", make),
        note="Open one to see its attempts, or to retry it." if listed else "",
        links=links,
        most_rows=25,
    )


def _number(delivery_id: str) -> int:
    if not (delivery_id.isdecimal() and len(delivery_id) < 20):
        raise NotFound("There is no such delivery.")
    return int(delivery_id)


def _events(found: Webhook) -> str:
    return ", ".join(found.events) or "All"


def _status(found: Webhook) -> Cell:
    return Cell("Enabled", tone="good") if found.enabled else Cell("Disabled", tone="quiet")


def _state(found: Delivery) -> Cell:
    return Cell(display.label(found.state), tone=_TONES[found.state])


def _moment(request: PageRequest, at_ms: int | None) -> Cell:
    return BLANK if at_ms is None else Cell(display.moment(at_ms, request.zone), exact=format_time(at_ms))
