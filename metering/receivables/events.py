"""The things that happen to what a customer owes, as values."""

from typing import Literal

import msgspec

PaymentKind = Literal["payment", "refund"]
EventKind = Literal["issue", "tracking", "handover", "payment", "refund", "reversal", "write_off"]


class Event(msgspec.Struct, frozen=True, kw_only=True):
    """One row of `receivable_events`.

    | `kind` | What happened | `amount_nanos` |
    | --- | --- | --- |
    | `issue` | The document `number` was issued. | Its total, of either sign |
    | `tracking` | It was untracked, and the payment that follows names it or the invoice it `corrects`. | The same |
    | `handover` | It went to Stripe with its credit notes, and they are untracked from here on. | Their totals' sum |
    | `payment`, `refund` | Money came in or went back. A payment may name the invoice `number`. | Positive |
    | `reversal` | The payment or refund that it `reverses` did not stand. | That one's |
    | `write_off` | What was due on `number` was given up. | What was due |
    """

    position: int = 0
    """Its place among all customers' events. It serves as a cursor."""
    customer_id: str
    kind: EventKind
    amount_nanos: int
    number: str | None = None
    due_at_ms: int | None = None
    corrects: str | None = None
    credit_id: str | None = None
    """The lot that a credit invoice sells."""
    payment_id: str | None = None
    reverses: str | None = None
    received_on: str | None = None
    """A date in the ledger's time zone."""
    reference: str | None = None
    reason: str | None = None
    created_at_ms: int = 0
    booked_at_ms: int = 0
    """When it happened, or the first open instant if that month was closed when it was written."""
