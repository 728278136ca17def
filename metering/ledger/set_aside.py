"""Lists the journal records that the database rejected."""

import msgspec

from metering.core.views import view_from
from metering.ledger import tables
from metering.ledger.posting import Ledger


class SetAside(msgspec.Struct, frozen=True):
    id: str
    set_aside_at: str
    request_id: str | None
    started_at: str | None
    reason: str
    record: str


def list_set_aside(ledger: Ledger) -> list[SetAside]:
    with ledger.db.read() as connection:
        rows = connection.execute(tables.set_aside.select().order_by(tables.set_aside.c.set_aside_at_ms))
        return [view_from(SetAside, row, record=row.record.decode(errors="backslashreplace")) for row in rows]
