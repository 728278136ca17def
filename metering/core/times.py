"""Instants are milliseconds since the epoch. The bounds of days, weeks and months depend on a time zone."""

import re
import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from metering.core.errors import Invalid

DAY_MS = 86_400_000
"""The length of a day in UTC. In other zones it varies, so use `bounds`."""

CalendarUnit = Literal["day", "week", "month"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
# The calendar arithmetic needs room on both sides of any instant that it is given.
_YEARS = range(1970, 3000)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def to_datetime(at_ms: int, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + timedelta(milliseconds=at_ms)).astimezone(zone)


def format_time(at_ms: int) -> str:
    """RFC 3339 in UTC: `2026-11-30T23:59:50.120Z`."""
    return to_datetime(at_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_known_time(at_ms: int | None) -> str | None:
    return None if at_ms is None else format_time(at_ms)


def parse_time(text: str, field: str, zone: tzinfo = UTC) -> int:
    """An RFC 3339 time, or a date. One that names no offset is read in `zone`."""
    plain = text.strip().upper()
    if " " in plain:  # A "+" that was not escaped in a URL arrives as a space.
        plain = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:\d\d)$", r"\1+\2", plain)
    try:
        moment = datetime.fromisoformat(plain)
    except ValueError:
        raise Invalid(
            f'{field}: "{text[:40]}" is not a date such as 2026-11-30 or a time such as 2026-11-30T09:00:00Z.'
        ) from None
    if moment.year not in _YEARS:
        raise Invalid(f"{field}: the year {moment.year} is outside {_YEARS[0]} to {_YEARS[-1]}.")
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=zone))


def parse_zone(name: str, field: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f'{field}: "{name[:40]}" is not a time zone such as UTC or Europe/Berlin.') from None


def start_of_day(day: date, zone: tzinfo) -> int:
    return to_ms(datetime(day.year, day.month, day.day, tzinfo=zone))


def bounds(unit: CalendarUnit, at_ms: int, zone: tzinfo) -> tuple[int, int]:
    """The start and the end of the day, week (from Monday) or month that holds an instant."""
    first = to_datetime(at_ms, zone).date()
    if unit == "day":
        following = first + timedelta(days=1)
    elif unit == "week":
        first -= timedelta(days=first.weekday())
        following = first + timedelta(days=7)
    else:
        first = first.replace(day=1)
        following = (first + timedelta(days=31)).replace(day=1)
    return start_of_day(first, zone), start_of_day(following, zone)


def month_of(at_ms: int, zone: tzinfo) -> str:
    """The month that contains an instant, such as `2026-11`."""
    return f"{to_datetime(at_ms, zone):%Y-%m}"


def month_bounds(month: str, zone: tzinfo) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{4})-(0[1-9]|1[0-2])", month)
    if not match or int(match[1]) not in _YEARS:
        raise Invalid(f'period: "{month[:40]}" is not a month such as 2026-11.')
    return bounds("month", start_of_day(date(int(match[1]), int(match[2]), 15), zone), zone)
