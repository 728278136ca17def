"""The model's time and money. An instant is milliseconds, a month is counted from year 0, and money is a fraction."""

import math
from datetime import date, datetime
from fractions import Fraction
from functools import cache
from zoneinfo import ZoneInfo

ZONE = ZoneInfo("Europe/Berlin")
NEVER = math.inf


@cache
def day_of(at):
    return datetime.fromtimestamp(at // 1000, ZONE).date()


def midnight(day):
    return int(datetime(day.year, day.month, day.day, tzinfo=ZONE).timestamp()) * 1000


@cache
def month_of(at):
    day = day_of(at)
    return day.year * 12 + day.month - 1


def first_day(month):
    return date(month // 12, month % 12 + 1, 1)


@cache
def start_of(month):
    return midnight(first_day(month))


def cents(amount):
    """Rounded half away from zero."""
    whole = math.floor(abs(amount) * 100 + Fraction(1, 2))
    return Fraction(whole if amount >= 0 else -whole, 100)
