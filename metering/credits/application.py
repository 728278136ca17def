"""How much of a document is settled in credit, and how much in money."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from metering.core.currency import whole_minor
from metering.credits.history import CAN_END, Document, settlement_of
from metering.credits.lots import NEVER_MS
from metering.credits.standing import Activity, Replay
from metering.credits.tables import credits, lot_events
from metering.db import exact_sum

_IDS = sa.bindparam("ids", type_=sa.Text, expanding=True)
_GIVEN = (
    sa.select(credits.c.customer_id, credits.c.kind, exact_sum(credits.c.amount_nanos))
    .where(credits.c.customer_id.in_(_IDS), credits.c.booked_at_ms < sa.bindparam("end_ms"), ~credits.c.from_invoice)
    .group_by(credits.c.customer_id, credits.c.kind)
)
_WITH_LOTS_THAT_END = sa.union(
    sa.select(credits.c.customer_id).where(credits.c.customer_id.in_(_IDS), CAN_END),
    sa.select(lot_events.c.customer_id).where(lot_events.c.customer_id.in_(_IDS)),
)


class Position(msgspec.Struct, frozen=True):
    """What a customer has been given and has used, net of all that was given back."""

    credit_nanos: int = 0
    """Bought and granted, less refunds."""
    grants_nanos: int = 0
    applied_nanos: int = 0
    grants_applied_nanos: int = 0

    def after(self, document: Document) -> "Position":
        return msgspec.structs.replace(
            self,
            applied_nanos=self.applied_nanos + document.credit_applied_nanos,
            grants_applied_nanos=self.grants_applied_nanos + document.grants_applied_nanos,
        )


class Applied(msgspec.Struct, frozen=True):
    """How much credit a document uses. The figures are negative when credit goes back to the customer."""

    credit_nanos: int
    grants_nanos: int


def given_until(connection: sa.Connection, customer_ids: Sequence[str], end_ms: int) -> dict[str, tuple[int, int]]:
    """Each position's `credit_nanos` and `grants_nanos`, from the credit that was booked before `end_ms`."""
    rows = connection.execute(_GIVEN, {"ids": customer_ids, "end_ms": end_ms})
    sums = Counter({(id, kind): nanos for id, kind, nanos in rows})
    return {
        id: (sums[id, "purchase"] + sums[id, "grant"] - sums[id, "refund"], sums[id, "grant"]) for id in customer_ids
    }


def with_lots_that_end(connection: sa.Connection, customer_ids: Sequence[str]) -> list[str]:
    """Those of the customers with a lot that expires, is voided, or depends on a credit invoice."""
    return list(connection.scalars(_WITH_LOTS_THAT_END, {"ids": customer_ids})) if customer_ids else []


def applied_to_month(position: Position, subtotal_nanos: int, refundable_nanos: int, currency: str) -> Applied:
    """Credit pays what it can, grants first. A negative month gives back `refundable_nanos`, and then credit."""
    left = whole_minor(position.credit_nanos - position.applied_nanos, currency)
    if subtotal_nanos >= 0:
        wanted = subtotal_nanos
    else:
        beyond_money = max(-subtotal_nanos - refundable_nanos, 0)
        wanted = -min(beyond_money, max(position.applied_nanos, 0))
    # `left` is negative if a refund was paid out of a reduction that only now reaches an invoice. It is not paid again.
    credit = min(wanted, left)
    if credit >= 0:
        grants_left = whole_minor(position.grants_nanos - position.grants_applied_nanos, currency)
        return Applied(credit, min(credit, max(grants_left, 0)))
    return _given_back(-credit, position.applied_nanos, position.grants_applied_nanos)


def applied_from_lots(
    activity: Activity,
    drafts: Sequence[Document],
    month_ms: int,
    position: Position,
    subtotal_nanos: int,
    refundable_nanos: int,
) -> Applied:
    """`applied_to_month` for a customer with lots that can end. `drafts` are the months that will be issued first."""
    settlements = [*activity.settlements, *(settlement_of(draft, activity.zone) for draft in drafts)]
    replay = Replay(msgspec.structs.replace(activity, settlements=settlements), NEVER_MS, rounded=True)
    *earlier, month = replay.months_until(month_ms)
    if earlier:
        replay.run(earlier[-1][0])
    replay.charge(*month)
    lost = sum(sum(expired.values()) for expired in replay.expired.values()) + replay.lots.unusable_nanos()
    usable = msgspec.structs.replace(position, credit_nanos=position.credit_nanos - lost)
    credit = applied_to_month(usable, subtotal_nanos, refundable_nanos, activity.currency).credit_nanos
    replay.lots.settle(credit)
    return Applied(credit, whole_minor(replay.lots.grants_drawn_nanos, activity.currency))


def applied_to_credit_note(position: Position, documents: Sequence[Document], credit_nanos: int) -> Applied:
    """Gives back the credit that paid the invoice, and then other credit. `documents` are it and its earlier notes."""
    credit_left = max(sum(document.credit_applied_nanos for document in documents), 0)
    grants_left = min(sum(document.grants_applied_nanos for document in documents), position.grants_applied_nanos)
    own = _given_back(min(credit_nanos, credit_left), credit_left, max(grants_left, 0))
    other = _given_back(
        credit_nanos + own.credit_nanos,
        position.applied_nanos + own.credit_nanos,
        position.grants_applied_nanos + own.grants_nanos,
    )
    return Applied(-credit_nanos, own.grants_nanos + other.grants_nanos)


def _given_back(nanos: int, applied_nanos: int, grants_applied_nanos: int) -> Applied:
    """Returns credit in the reverse of the order in which it was used: bought credit first, then grants."""
    beyond_bought = max(nanos - max(applied_nanos - grants_applied_nanos, 0), 0)
    return Applied(-nanos, -min(beyond_bought, grants_applied_nanos))
