"""What documents settle in money, which then no longer counts against the credit."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from metering.core.times import bounds, now_ms
from metering.credits import cache, movements
from metering.credits.tables import credits
from metering.ledger.posting import LedgerTransaction


class Billed(NamedTuple):
    id: str
    """The document's number."""
    customer_id: str
    amount_nanos: int
    reason: str


def book_billed(txn: LedgerTransaction, documents: Sequence[Billed]) -> None:
    """Raises balances by what invoices bill in money, and lowers them by what credit notes return in money.

    It is booked now, since an invoice's own month is closed. The documents must have just been stored.
    """
    created_at_ms = now_ms()
    booked_at_ms = max(created_at_ms, txn.closed_until_ms)
    month_ms = bounds("month", booked_at_ms, txn.ledger.zone)[0]
    common = {"kind": "billed", "booked_at_ms": booked_at_ms, "created_at_ms": created_at_ms, "from_invoice": True}
    if in_money := [each for each in documents if each.amount_nanos]:
        txn.connection.execute(credits.insert(), [each._asdict() | common for each in in_money])
    amounts: Counter[tuple[str, int]] = Counter()
    for each in in_money:
        amounts[each.customer_id, month_ms] += each.amount_nanos
    movements.move(txn.connection, "billed_nanos", amounts)
    cache.refresh(txn, {each.customer_id for each in documents})
