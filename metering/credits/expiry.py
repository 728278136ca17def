"""What happens to credit as time passes. The workers run these as jobs."""

import sqlalchemy as sa

from metering.core.money import format_nanos
from metering.core.times import DAY_MS, format_time, now_ms
from metering.credits import cache, low_balance
from metering.credits.history import read_standings
from metering.credits.tables import cached_balances, credits, lot_events
from metering.ledger.posting import Ledger
from metering.webhooks.outbox import announce, wanted_types_of

NOTICE_DAYS = 7
# The ledger is locked for each batch, and admission on SQLite waits for that.
_BATCH = 10


def refresh_balances(ledger: Ledger) -> None:
    """Works out the cached balances again that an expiry, a change of plan or a new month has outdated."""
    stale = sa.select(cached_balances.c.customer_id).limit(_BATCH)
    stale = stale.where(cached_balances.c.until_ms <= sa.bindparam("now_ms", callable_=now_ms))
    while _has_rows(ledger, stale):
        with ledger.transaction() as txn:
            customer_ids = txn.connection.scalars(stale).all()
            cache.refresh(txn, customer_ids)
            low_balance.announce_reached(txn, low_balance.marks_of(txn, customer_ids))


def announce_expiring(ledger: Ledger) -> None:
    """Sends `credit.expiring` once for each lot that has something left, `NOTICE_DAYS` before it expires."""
    at_ms = now_ms()
    is_announced = sa.exists().where(
        lot_events.c.customer_id == credits.c.customer_id,
        lot_events.c.credit_id == credits.c.id,
        lot_events.c.kind == "expiry_announced",
    )
    soon = credits.c.expires_at_ms.between(at_ms + 1, at_ms + NOTICE_DAYS * DAY_MS)
    due = credits.select().where(soon, ~is_announced).order_by(credits.c.expires_at_ms).limit(_BATCH)
    while "credit.expiring" in wanted_types_of(ledger.db).value and _has_rows(ledger, due):
        with ledger.transaction() as txn:
            lots = txn.connection.execute(due).all()
            standings = read_standings(txn.connection, {lot.customer_id for lot in lots})
            for lot in lots:
                names, standing = {"customer_id": lot.customer_id, "credit_id": lot.id}, standings[lot.customer_id]
                txn.connection.execute(lot_events.insert(), names | {"kind": "expiry_announced", "at_ms": at_ms})
                if remaining := standing.left_of(lot.id):
                    data = names | {"kind": lot.kind, "currency": ledger.currency, "remaining": format_nanos(remaining)}
                    data["expires_at"] = format_time(lot.expires_at_ms)
                    announce(txn.connection, "credit.expiring", str(lot.number), data)


def _has_rows(ledger: Ledger, query: sa.Executable) -> bool:
    with ledger.db.read() as connection:
        return connection.execute(query).first() is not None
