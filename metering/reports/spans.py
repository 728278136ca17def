"""Splits a range of time into whole days, whole hours and the remainders, each read from the smallest table."""

from collections.abc import Iterator
from datetime import UTC, tzinfo

import msgspec
import sqlalchemy as sa

from metering.ledger.rollups.calendar import Bucket, span_of
from metering.ledger.rollups.tables import DAY_TIERS, dimensions, key_hours
from metering.ledger.tables import entries


class Tier(msgspec.Struct, frozen=True):
    table: sa.Table
    unit: Bucket
    zone: tzinfo


class Span(msgspec.Struct, frozen=True):
    source: sa.Table
    start_ms: int
    end_ms: int


def tiers_with(columns: set[str], ledger_zone: tzinfo) -> list[Tier]:
    """The rollups that keep all these columns apart, coarsest first."""
    days = [Tier(table, "day", ledger_zone) for table in DAY_TIERS if columns <= set(dimensions(table))]
    hours = [Tier(key_hours, "hour", UTC)] if columns <= set(dimensions(key_hours)) else []
    return days[:1] + hours


def cover(start_ms: int, end_ms: int, tiers: list[Tier]) -> Iterator[Span]:
    """Spans that together hold every instant of the range once."""
    if start_ms >= end_ms:
        return
    if not tiers:
        yield Span(entries, start_ms, end_ms)
        return
    tier, *finer = tiers
    before_ms, after_ms = span_of(tier.unit, start_ms, tier.zone)
    first_ms = start_ms if before_ms == start_ms else after_ms
    last_ms = span_of(tier.unit, end_ms, tier.zone)[0]
    if first_ms >= last_ms:
        yield from cover(start_ms, end_ms, finer)
        return
    yield from cover(start_ms, first_ms, finer)
    yield Span(tier.table, first_ms, last_ms)
    yield from cover(last_ms, end_ms, finer)
