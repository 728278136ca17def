"""The webhook `balance.low`, which is sent at most once after each purchase or grant."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
import sqlalchemy as sa

from metering.core.money import format_nanos
from metering.credits import cache, movements
from metering.credits.tables import credits
from metering.db import Cached, Database
from metering.ledger.entries import Entry
from metering.ledger.posting import LedgerTransaction
from metering.webhooks.outbox import announce, wanted_types_of

LOW_MARKS = "credits"


class LowMark(msgspec.Struct, frozen=True):
    """The balance that counts as low since a customer's latest purchase or grant."""

    credit_number: int
    nanos: int


def low_marks_of(db: Database) -> Cached[Mapping[str, LowMark]]:
    return db.cached(LOW_MARKS, _load_low_marks)


def _load_low_marks(connection: sa.Connection) -> Mapping[str, LowMark]:
    latest = sa.select(sa.func.max(credits.c.number)).where(credits.c.alert_below_nanos.is_not(None))
    query = sa.select(credits.c.customer_id, credits.c.number, credits.c.alert_below_nanos)
    rows = connection.execute(query.where(credits.c.number.in_(latest.group_by(credits.c.customer_id))))
    return {customer_id: LowMark(number, nanos) for customer_id, number, nanos in rows}


def watched(txn: LedgerTransaction, posted: Sequence[Entry]) -> dict[str, LowMark]:
    """The low marks of the customers whose balances these entries lower. Empty if no webhook wants the event."""
    used = movements.used_by_month(posted, txn.ledger.zone) if _is_wanted(txn) else {}
    return marks_of(txn, (name for (name, _), nanos in used.items() if nanos > 0))


def marks_of(txn: LedgerTransaction, customer_ids: Iterable[str]) -> dict[str, LowMark]:
    marks = low_marks_of(txn.ledger.db).current(txn.connection, txn.versions) if _is_wanted(txn) else {}
    return {name: marks[name] for name in customer_ids if name in marks}


def _is_wanted(txn: LedgerTransaction) -> bool:
    return "balance.low" in wanted_types_of(txn.ledger.db).current(txn.connection, txn.versions)


def announce_reached(txn: LedgerTransaction, marks: Mapping[str, LowMark]) -> None:
    for customer_id, left_nanos in cache.spendable(txn.connection, txn.ledger.db, txn.versions, marks).items():
        mark = marks[customer_id]
        if left_nanos <= mark.nanos:
            data = {
                "customer_id": customer_id,
                "currency": txn.ledger.currency,
                "balance": format_nanos(left_nanos),
                "alert_below": format_nanos(mark.nanos),
            }
            announce(txn.connection, "balance.low", str(mark.credit_number), data)
