"""The requests that have no amount, by model, and what each still lacks under the prices as they stand now."""

from collections import Counter
from datetime import tzinfo
from functools import partial
from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.billing.periods import booked_between
from metering.core.pacing import paced
from metering.core.times import format_time
from metering.ledger.entries import Entry, entry_of, is_live
from metering.ledger.posting import Ledger
from metering.ledger.rollups.tables import total_days
from metering.ledger.tables import IS_FLAGGED, entries
from metering.ledger.unpriced import gap_of, with_providers
from metering.pricing import book_of
from metering.pricing.gaps import Cause, Gap, Gaps

MAX_MODELS = 20
MAX_ENTRIES_READ = 200
"""For each model, the earliest. Once those are priced, the causes of later ones show."""
MAX_CAUSES = 5

_IS_UNPRICED = entries.c.amount_nanos.is_(None) & is_live()


class UnpricedCause(msgspec.Struct, frozen=True):
    code: Cause | Literal["not_rerated"]
    problem: str
    remedy: str
    entry_id: int
    """The earliest entry with this cause."""
    started_at: str
    """That request's start, from which a price or an exchange rate must be effective."""
    price_id: int | None = None
    """The price that starts later, was withdrawn or lacks a rate."""
    currency: str | None = None
    """Which exchange rate to add."""


class UnpricedModel(msgspec.Struct, frozen=True):
    model: str | None
    requests: int
    causes: tuple[UnpricedCause, ...]


class Unpriced(msgspec.Struct, frozen=True):
    counts: dict[str | None, int] = {}
    """By model."""
    since_ms: int | None = None
    """The earliest start. Late usage may have started in a closed month."""
    models: tuple[UnpricedModel, ...] = ()
    """Those with the most requests."""

    @property
    def requests(self) -> int:
        return sum(self.counts.values())


def find_unpriced(ledger: Ledger, connection: sa.Connection, from_ms: int, to_ms: int) -> Unpriced:
    """Those that are booked in a range of whole days."""
    # The rollups show quickly whether any request was ever unpriced, so most months need no scan of entries.
    days = total_days.c
    unpriced = sa.exists().where(days.unpriced_requests > 0, days.start_ms.between(from_ms, to_ms - 1))
    if not connection.scalar(sa.select(unpriced)):
        return Unpriced()
    within = booked_between(from_ms, to_ms)
    found = _counted(connection, Unpriced(), within)
    return replace(found, models=_explained(ledger, connection, found.counts, within))


def with_later(connection: sa.Connection, known: Unpriced, after_id: int, to_ms: int) -> Unpriced:
    """Adds the entries that were posted since. It explains none, so that it is quick under the ledger's lock."""
    # "+ 0" makes the planner scan the few new ids, and not the index of booking times.
    return _counted(connection, known, (entries.c.id > after_id) & (entries.c.booked_at_ms + 0 < to_ms))


def _counted(connection: sa.Connection, known: Unpriced, within: sa.ColumnElement[bool]) -> Unpriced:
    query = sa.select(entries.c.model, sa.func.count(), sa.func.min(entries.c.started_at_ms))
    counts, starts = Counter(known.counts), [] if known.since_ms is None else [known.since_ms]
    for model, count, since_ms in connection.execute(query.where(_IS_UNPRICED, within).group_by(entries.c.model)):
        counts[model] += count
        starts.append(since_ms)
    return replace(known, counts=dict(counts), since_ms=min(starts, default=None))


def _explained(
    ledger: Ledger, connection: sa.Connection, counts: dict[str | None, int], within: sa.ColumnElement[bool]
) -> tuple[UnpricedModel, ...]:
    gaps, found = Gaps(book_of(ledger.db).current(connection), ledger.currency), []
    for model in sorted(counts, key=lambda model: (-counts[model], model or ""))[:MAX_MODELS]:
        query = entries.select().where(IS_FLAGGED, entries.c.model == model, _IS_UNPRICED, within)
        rows = connection.execute(query.order_by(entries.c.started_at_ms, entries.c.id).limit(MAX_ENTRIES_READ))
        earliest = with_providers(ledger, [entry_of(row) for row in rows])
        firsts: dict[Gap | None, Entry] = {}
        for gap, entry in zip(paced(partial(gap_of, gaps), earliest), earliest, strict=True):
            firsts.setdefault(gap, entry)
        causes = [_cause(gap, entry, ledger.zone) for gap, entry in firsts.items()]
        found.append(UnpricedModel(model, counts[model], tuple(causes[:MAX_CAUSES])))
    return tuple(found)


def _cause(gap: Gap | None, first: Entry, zone: tzinfo) -> UnpricedCause:
    example = first.id, format_time(first.started_at_ms)
    if gap is None:
        return UnpricedCause("not_rerated", "A price applies now.", "Rerate.", *example)
    remedy = f"{gap.remedy(first.started_at_ms, zone)} Then rerate."
    return UnpricedCause(gap.cause, gap.problem(zone), remedy, *example, gap.price_id, gap.currency)
