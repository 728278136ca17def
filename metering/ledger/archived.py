"""Which months are archived, and the refusals of whatever needs their entries. `metering.archives` moves them."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import sqlalchemy as sa

from metering.core.errors import Conflict
from metering.core.times import format_time
from metering.db.bulk import lookup_batches
from metering.ledger.archive_tables import archives
from metering.ledger.entries import Entry
from metering.ledger.posting import LedgerTransaction
from metering.ledger.tables import entries

Status = Literal["archiving", "archived", "restoring"]

_ALL = archives.select().order_by(archives.c.period)


class Archive(msgspec.Struct, frozen=True, kw_only=True):
    """One row of `archives`. In any status the file is whole, and the database may lack entries of the month."""

    period: str
    start_ms: int
    end_ms: int
    status: Status
    path: str
    sha256: str
    """Of the file."""
    entries: int
    removed: int = 0
    """How many of those the database lacks just now."""
    first_id: int
    last_id: int
    totals: dict[str, str]
    """The month's requests, tokens, cost and amount, against which its rollups are checked."""
    kept_digest: str | None = None
    """Of the entries that stay in the database."""
    archived_at_ms: int

    def holds(self, at_ms: int) -> bool:
        return self.start_ms <= at_ms < self.end_ms

    def overlaps(self, from_ms: int | None, to_ms: int | None) -> bool:
        return (from_ms is None or from_ms < self.end_ms) and (to_ms is None or to_ms > self.start_ms)


class Archived(Conflict):
    code = "archived"

    def __init__(self, found: Sequence[Archive], advice: str = "") -> None:
        others = ", and the same for each other month" if len(found) > 1 else ""
        restore = f"An admin can bring them back with `metering periods restore {found[-1].period}`{others}."
        super().__init__(" ".join(filter(None, (f"{are_archived(found)}.", advice, restore))))


def are_archived(found: Sequence[Archive]) -> str:
    months = [each.period for each in found]
    named = ", ".join(months) if len(months) <= 3 else f"{len(months):,} months from {months[0]} to {months[-1]}"
    return f"The entries of {named} are archived"


def archives_in(connection: sa.Connection, from_ms: int | None = None, to_ms: int | None = None) -> list[Archive]:
    """Those that overlap a range of booking times, oldest first."""
    found = msgspec.convert(connection.execute(_ALL).all(), list[Archive], from_attributes=True)
    return [each for each in found if each.overlaps(from_ms, to_ms)]


def require_entries(connection: sa.Connection, from_ms: int | None, to_ms: int | None) -> None:
    """Refuses a range that an archived month is part of."""
    if found := archives_in(connection, from_ms, to_ms):
        raise Archived(found, advice_for(found, to_ms))


def advice_for(found: Sequence[Archive], to_ms: int | None) -> str:
    is_longer = to_ms is None or to_ms > found[-1].end_ms
    return f"Later ones can be had with a range from {format_time(found[-1].end_ms)}." if is_longer else ""


def may_be_archived(connection: sa.Connection) -> str:
    """A sentence to follow the news that an entry was not found. It is empty if nothing is archived."""
    return f" {are_archived(found)}, and were not searched." if (found := archives_in(connection)) else ""


def is_removable(found: Sequence[Archive]) -> sa.ColumnElement[bool]:
    """True of the entries that these archives may have taken. A late entry always stays in the database."""
    booked = (entries.c.booked_at_ms.between(each.start_ms, each.end_ms - 1) for each in found)
    return sa.or_(sa.false(), *booked) & (entries.c.booked_at_ms == entries.c.started_at_ms)


def refuse_unknown_history(txn: LedgerTransaction, posted: Sequence[Entry]) -> None:
    """A projection that keeps a request of an archived month from being charged or corrected a second time.

    The unique constraint cannot, since the first entry may be gone. An imported event is looked up instead.
    """
    late = [entry for entry in posted if entry.started_at_ms < entry.booked_at_ms and entry.sign]
    if not late or not (found := archives_in(txn.connection)):
        return
    late = [entry for entry in late if any(each.holds(entry.started_at_ms) for each in found)]
    new = [entry.started_at_ms for entry in late if entry.kind == "usage" and entry.usage_source != "imported"]
    started = sa.select(entries.c.started_at_ms).where(is_removable(found))
    for ids in lookup_batches([entry.corrects for entry in late if entry.kind == "reversal"]):
        new += txn.connection.scalars(started.where(entries.c.id.in_(ids)))
    if new:
        raise Archived([each for each in found if any(map(each.holds, new))], "A request of it cannot be entered now.")
