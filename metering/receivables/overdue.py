"""The job that announces `invoice.overdue`."""

import msgspec
import sqlalchemy as sa

from metering.core.times import now_ms
from metering.ledger.posting import Ledger
from metering.receivables.aging import is_overdue
from metering.receivables.tables import receivables
from metering.receivables.views import Receivable, receivable_view
from metering.webhooks import announce

_BATCH = 100


def announce_overdue(ledger: Ledger) -> None:
    """Each invoice is announced once, even if it is paid and a reversal makes it overdue again."""
    unannounced = receivables.c.announced_overdue == sa.false()
    waiting = receivables.select().where(is_overdue(now_ms(), ledger.zone), unannounced).limit(_BATCH)
    while True:
        with ledger.db.read() as connection:
            if connection.execute(waiting).first() is None:
                return
        # The lock keeps a payment from falling between the reading and the announcement.
        with ledger.transaction() as txn:
            found = msgspec.convert(txn.connection.execute(waiting).mappings().all(), list[Receivable])
            for each in found:
                data = msgspec.structs.asdict(receivable_view(each, ledger))
                announce(txn.connection, "invoice.overdue", each.number, data)
            done = receivables.c.number.in_([each.number for each in found])
            txn.connection.execute(receivables.update().where(done).values(announced_overdue=True))
