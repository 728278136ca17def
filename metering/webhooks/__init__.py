"""Webhooks to the Standard Webhooks specification, by way of an outbox.

What always holds:

- An event is written in the transaction that causes it, so it exists if and only if its cause does.
- An event is made once. It is delivered at least once, under the same id each time.
- No transaction is open while an endpoint is called, and only the status of its answer is read or kept.
"""

from metering.webhooks.outbox import EVENT_TYPES, EventType, announce

__all__ = ["EVENT_TYPES", "EventType", "announce"]
