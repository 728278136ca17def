"""The endpoint for usage that did not pass the proxy."""

from typing import Annotated

import msgspec
from msgspec import Meta

from metering.api.routing import Call, Endpoints
from metering.ingest.events import MAX_EVENTS, UsageEvent, record_events

endpoints = Endpoints()


class EventBatch(msgspec.Struct, frozen=True):
    events: Annotated[list[UsageEvent], Meta(description=f"At most {MAX_EVENTS:,}.")]


class EventCounts(msgspec.Struct, frozen=True):
    accepted: int
    duplicates: int


@endpoints.post("/events")
def create_events(call: Call, body: EventBatch) -> EventCounts:
    """Enter usage that did not pass the proxy, all or none.

    It is idempotent. An id that its key already has with other content is a 409.
    """
    receipt = record_events(call.ledger, body.events)
    return EventCounts(receipt.accepted, receipt.duplicates)
