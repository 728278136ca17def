"""The hours, days, weeks and months that entries are summed by. Each kind covers time with no gap and no overlap."""

from datetime import timedelta, tzinfo
from functools import lru_cache
from typing import Literal

from metering.core.times import bounds, to_datetime

Bucket = Literal["hour", "day", "week", "month"]
Width = Bucket | Literal["minute"]

MINUTE_MS = 60_000
HOUR_MS = 3_600_000
QUARTER_HOUR_MS = 15 * 60_000
"""Days begin on a quarter hour in every time zone, so sums by quarter hour add up to any period."""

_bounds = lru_cache(maxsize=256)(bounds)


def span_of(bucket: Width, at_ms: int, zone: tzinfo) -> tuple[int, int]:
    """The start and the end of the bucket that holds an instant."""
    if bucket == "minute":
        start_ms = at_ms - at_ms % MINUTE_MS
        return start_ms, start_ms + MINUTE_MS
    if bucket == "hour":
        start_ms = _whole_hour(at_ms, _offset_ms(at_ms, zone))
        # Where clocks move by half an hour, the hour after the change is a short one.
        return max(start_ms, _whole_hour(at_ms, _offset_ms(start_ms, zone))), start_ms + HOUR_MS
    start_ms, end_ms = bounds(bucket, at_ms, zone)
    # Where clocks went back across midnight, the repeated time belongs to the day that had already begun.
    return (start_ms, end_ms) if at_ms < end_ms else bounds(bucket, end_ms, zone)


def cached_bounds(unit: Literal["day", "week", "month"], at_ms: int, zone: tzinfo) -> tuple[int, int]:
    return _bounds(unit, at_ms - at_ms % QUARTER_HOUR_MS, zone)


def _offset_ms(at_ms: int, zone: tzinfo) -> int:
    return (to_datetime(at_ms, zone).utcoffset() or timedelta()) // timedelta(milliseconds=1)


def _whole_hour(at_ms: int, offset_ms: int) -> int:
    return at_ms - (at_ms + offset_ms) % HOUR_MS
