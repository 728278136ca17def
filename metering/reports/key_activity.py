"""Whether a key is in use: what it has done lately, and what it has under way."""

import msgspec
import sqlalchemy as sa

from metering.core.times import DAY_MS, bounds, now_ms
from metering.ledger import segments
from metering.ledger.deferred_tables import deferred_work
from metering.ledger.posting import Ledger
from metering.ledger.rollups.figures import Figures
from metering.ledger.tables import entries, open_requests
from metering.reports.filters import Filters
from metering.reports.usage import usage_report

RECENT_DAYS = 7


class KeyActivity(msgspec.Struct, frozen=True):
    recent: Figures
    last_used_at_ms: int | None
    """When the request that was entered last had started."""
    open_requests: int
    pending_work: int
    """Batches and background responses that are not charged yet."""


def recent_since_ms(ledger: Ledger) -> int:
    """The start of a day, so that the rollups alone can answer, also for an archived month."""
    return bounds("day", now_ms() - RECENT_DAYS * DAY_MS, ledger.zone)[0]


def activity_of(connection: sa.Connection, ledger: Ledger, key_id: str) -> KeyActivity:
    recent = Filters(from_ms=recent_since_ms(ledger), key_id=key_id)
    last = sa.select(entries.c.started_at_ms).filter_by(key_id=key_id, kind="usage").order_by(entries.c.id.desc())
    records = connection.scalars(sa.select(open_requests.c.record))
    pending = sa.select(sa.func.count()).select_from(deferred_work).filter_by(key_id=key_id, charged_at_ms=None)
    return KeyActivity(
        recent=usage_report(ledger, recent, connection=connection).total,
        last_used_at_ms=connection.scalar(last.limit(1)),
        open_requests=sum(segments.decode(record).request.key_id == key_id for record in records),
        pending_work=connection.execute(pending).scalar_one(),
    )
