"""Records that the database rejected: listing them, and trying them again."""

import msgspec
import sqlalchemy as sa

from metering.core.errors import Invalid, NotFound
from metering.core.text import check_text
from metering.core.times import format_known_time, format_time
from metering.ledger import segments, settlement, tables
from metering.ledger.entries import Entry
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
        return [
            SetAside(
                row.id,
                format_time(row.set_aside_at_ms),
                row.request_id,
                format_known_time(row.started_at_ms),
                row.reason,
                row.record.decode(errors="backslashreplace"),
            )
            for row in connection.execute(tables.set_aside.select().order_by(tables.set_aside.c.set_aside_at_ms))
        ]


def retry_set_aside(ledger: Ledger, record_id: str) -> list[Entry]:
    """Enters a record once its cause has been put right. If it is rejected again, it stays where it is."""
    with ledger.db.read() as connection:
        line = connection.scalar(sa.select(tables.set_aside.c.record).where(_is(record_id)))
    if line is None:
        raise _no_such(record_id)
    try:
        entered = settlement.commit(ledger, [segments.decode(line)], [])
    except (ValueError, OverflowError, sa.exc.StatementError) as error:
        raise Invalid(f"Record {record_id} is still rejected: {getattr(error, 'orig', error)}") from None
    drop_set_aside(ledger, record_id)
    return entered


def drop_set_aside(ledger: Ledger, record_id: str) -> None:
    with ledger.db.write() as connection:
        if not connection.execute(tables.set_aside.delete().where(_is(record_id))).rowcount:
            raise _no_such(record_id)


def _is(record_id: str) -> sa.ColumnElement[bool]:
    return tables.set_aside.c.id == check_text(record_id, "id")


def _no_such(record_id: str) -> NotFound:
    return NotFound(f'No record "{record_id}" is set aside. See `metering set-aside list`.')
