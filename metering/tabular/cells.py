"""Parses numbers and times as spreadsheets write them. An ambiguous value is refused, never guessed.

Each error message here is the end of a sentence. `reader` puts the cell's position and text before it.
"""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal

from metering.core.errors import Invalid
from metering.core.times import to_datetime, to_ms

_MAX_CHARS = 80
PLAIN_COUNT_CHARS = 18
"""So many digits are never too large a count."""

_SIGNS = {
    "$": ("USD", "AUD", "CAD", "NZD", "SGD", "HKD", "TWD", "MXN", "ARS", "CLP", "COP"),
    "US$": ("USD",),
    "R$": ("BRL",),
    "€": ("EUR",),
    "£": ("GBP",),
    "¥": ("JPY", "CNY"),
    "₹": ("INR",),
    "₩": ("KRW",),
    "Rp": ("IDR",),
}
_SIGN = rf"{'|'.join(map(re.escape, _SIGNS))}|[A-Z]{{3}}"
_NUMBER = re.compile(
    rf"(?P<before>[-+(]?) ?(?P<prefix>{_SIGN})? ?(?P<inner>[-+(]?)(?P<digits>[0-9.,][0-9.,' ]*?)"
    rf"(?P<exponent>[eE][-+]?[0-9]{{1,2}})? ?(?P<suffix>%|{_SIGN})? ?(?P<after>[-)]?)"
)
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
# Groups of three, or the Indian groups of two before the last.
_GROUPED = re.compile(r"[0-9]*|[1-9][0-9]{0,2}([.,' ])(?:(?:[0-9]{3}\1)*|(?:[0-9]{2}\1)+)[0-9]{3}")

_MONTHS = "january february march april may june july august september october november december"
_CLOCK = re.compile(
    r"(?:t|,? |, ?| at )([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]+))?)? ?([ap]m)?"
    r" ?(z|utc|gmt)? ?(?:([-+])([0-9]{2}):?([0-9]{2})?)?\Z"
)
_ISO_TIME = re.compile(
    r"2\d{3}-\d\d-\d\d[T ](?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{1,9})?(?:Z|[-+]\d\d:[0-5]\d)?", re.ASCII
)
_DAY_AND_MONTH = re.compile(r"([0-9]{1,2})[-/]([0-9]{1,2})[-/]([0-9]{4}|[0-9]{2})\b")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_NOT_A_TIME = "is not a date such as 2026-11-30 or a time such as 2026-11-30T09:00:00Z."


class Ambiguous(Invalid):
    """A value that can be read in two ways."""

    def __init__(self, readings: str, advice: str) -> None:
        super().__init__(f"could be {readings}. {advice}")
        self.readings = readings


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of those numbers that show theirs."""
    marks = set()
    for cell in cells:
        match = _NUMBER.fullmatch(_normalize(cell)) if len(cell) <= _MAX_CHARS else None
        if match and not _AMBIGUOUS.fullmatch(match["digits"]) and (parts := _split(match["digits"])) and parts[1]:
            marks.add(parts[1])
    return marks


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The decimal mark that a file's numbers use. None if they disagree, or if it cannot be told."""
    marks = decimal_marks(cells)
    if not marks:
        # Spreadsheets separate with semicolons where the comma is the decimal mark, but so do some programs elsewhere.
        return None if separator == ";" else "."
    return marks.pop() if len(marks) == 1 else None


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """Whether a column's dates put the day first, as 30/11/2026 does. None if they disagree or are all ambiguous."""
    orders = set()
    for cell in cells:
        if match := _DAY_AND_MONTH.match(cell):
            first, second = int(match[1]), int(match[2])
            # Beside a short year, 26/11/03 may begin with the year.
            if max(first, second) > 12 and (first < 20 or len(match[3]) == 4):
                orders.add(first > 12)
    return orders.pop() if len(orders) == 1 else None


def needs_order(cell: str) -> bool:
    """Whether it is a date such as 01/02/2026, in which either number could be the month."""
    match = _DAY_AND_MONTH.match(cell)
    return bool(match and max(int(match[1]), int(match[2])) <= 12)


def currencies_in(heading: str) -> tuple[str, ...]:
    """The currencies that the sign in a heading such as `Cost (€)` can mean."""
    return _SIGNS.get(sign_in(heading) or "", ())


def sign_in(text: str) -> str | None:
    return next((sign for sign in sorted(_SIGNS, key=len, reverse=True) if sign in text), None)


def can_mean(sign: str, currency: str) -> bool:
    """Whether a sign such as `$`, or a code, may stand for the currency."""
    return currency in _SIGNS.get(sign, (sign,))


def parse_number(text: str, mark: str | None, currency: str | None = None, percent: bool = False) -> Decimal:
    match = _match(text)
    for sign in filter(None, (match["prefix"], match["suffix"])):
        if (sign == "%") != percent:
            raise Invalid(f"is {'not ' if percent else ''}a percentage. Write it without the {sign}.")
        if currency and sign != "%" and not can_mean(sign, currency):
            raise Invalid(f"is not in {currency}. Name its currency in a column, or convert it.")
    digits = match["digits"]
    if _AMBIGUOUS.fullmatch(digits) and digits[-4] != mark and not match["exponent"]:
        raise _ambiguous(digits)
    return _value(match, digits)


def parse_money(text: str, mark: str | None) -> tuple[Decimal, str | None]:
    """An amount, and the sign or code of a currency beside it. `mark` is certain, so `1,250` is read by it."""
    match = _match(text)
    digits = match["digits"]
    if match["suffix"] == "%":
        raise Invalid("is a percentage, and not an amount.")
    if _AMBIGUOUS.fullmatch(digits) and not match["exponent"] and digits[-4] != mark:
        if mark is None:
            raise _ambiguous(digits)
        digits = digits[:-4] + digits[-3:]
    if mark and (parts := _split(digits)) and parts[1] not in ("", mark):
        raise Invalid(f'does not have the decimal mark "{mark}".')
    number = _value(match, digits)
    _check_not_rounded(match, number)
    return number, match["prefix"] or match["suffix"]


def is_digits(text: str) -> bool:
    return text.isascii() and text.isdigit()


def parse_count(text: str, mark: str | None) -> int:
    if len(text) <= PLAIN_COUNT_CHARS and is_digits(text):
        return int(text)
    match = _match(text)
    digits = match["digits"]
    if _AMBIGUOUS.fullmatch(digits) and not match["exponent"]:
        # A count has no fraction, so this separates thousands, unless it is the file's decimal mark.
        if digits[-4] == mark or (mark is None and digits.endswith(".000")):
            raise _ambiguous(digits)
        digits = digits[:-4] + digits[-3:]
    number = _value(match, digits)
    if match["prefix"] or match["suffix"] or number < 0 or number != int(number):
        raise Invalid("is not a whole number of zero or more.")
    _check_not_rounded(match, number)
    return int(number)


def parse_quantity(text: str, mark: str | None) -> Decimal:
    """A bare number. In `12 MIN`, the letters could change what it means."""
    match = _match(text)
    if match["prefix"] or match["suffix"]:
        raise Invalid("is not a bare number such as 12.5.")
    number = parse_number(text, mark)
    _check_not_rounded(match, number)
    return number


def is_number(text: str) -> bool:
    """Whether it is a number other than zero, however it is meant."""
    match = _NUMBER.fullmatch(_normalize(text)) if len(text) <= _MAX_CHARS else None
    return bool(match and match["digits"].strip("0.,' "))


def parse_moment(text: str, zone: tzinfo, day_first: bool | None = None) -> int:
    if _ISO_TIME.fullmatch(text):  # What programs write needs none of the rules below.
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=zone))
    text = _WEEKDAY.sub("", _normalize(text).lower()) if len(text) <= _MAX_CHARS else ""
    try:
        if re.fullmatch(r"[3-7][0-9]{4}([.,][0-9]+)?", text):
            # A spreadsheet's own count of days, which shows when a date loses its format.
            seconds = round(Decimal(text.replace(",", ".")) * 86_400)
            return to_ms(datetime(1899, 12, 30, tzinfo=zone) + timedelta(seconds=seconds))
        if re.fullmatch(r"[1-3][0-9]{9}(\.[0-9]+|[0-9]{3})?", text):
            return int(text) if len(text) == 13 and "." not in text else int(Decimal(text) * 1000)
        clock = _CLOCK.search(text)
        day = _day(text[: clock.start()] if clock else text, day_first)
        moment = datetime.combine(day, _time_of_day(clock, zone) if clock else time(tzinfo=zone))
    except (ValueError, OverflowError):
        raise Invalid(_NOT_A_TIME) from None
    if not 1970 <= day.year < 3000:
        raise Invalid("is outside the years 1970 to 2999.")
    return to_ms(moment)


def parse_day(text: str, day_first: bool | None) -> date:
    """The day as it is written, whatever time and offset follow it."""
    text = _CLOCK.sub("", _normalize(text).lower()) if len(text) <= _MAX_CHARS else ""
    return to_datetime(parse_moment(text, UTC, day_first)).date()


def _normalize(text: str) -> str:
    # NFC would keep no-break spaces and full-width digits; NFKC would read "10²" as 102, so powers become ^ first.
    text = unicodedata.normalize("NFKC", re.sub("[²³¹⁰-₉]", "^", text))
    return " ".join(text.replace("−", "-").replace("’", "'").removeprefix("'").split())


def _match(text: str) -> re.Match[str]:
    match = _NUMBER.fullmatch(_normalize(text)) if len(text) <= _MAX_CHARS else None
    if not match or match["before"] + match["inner"] + match["after"] not in ("", "+", "-", "()"):
        raise Invalid("is not a number such as 12.50. Leave the cell empty if it has no value.")
    return match


def _check_not_rounded(match: re.Match[str], number: Decimal) -> None:
    is_short = len(number.as_tuple().digits) < number.adjusted() + 1
    if match["exponent"] and is_short and len(match["digits"].rstrip("0")) > 2:
        raise Invalid("may have lost digits in a spreadsheet. Write it in full.")


def _split(digits: str) -> tuple[str, str, str] | None:
    """The whole digits, the decimal mark and the fraction. A mark that comes once, and last, is the decimal one."""
    last = max(digits.rfind("."), digits.rfind(","))
    whole, mark, fraction = digits, "", ""
    if last >= 0 and digits.count(digits[last]) == 1:
        whole, mark, fraction = digits.partition(digits[last])
    if not _GROUPED.fullmatch(whole) or not re.fullmatch("[0-9]*", fraction) or not whole + fraction:
        return None
    return re.sub("[^0-9]", "", whole), mark, fraction


def _value(match: re.Match[str], digits: str) -> Decimal:
    parts = _split(digits)
    if parts is None:
        raise Invalid("is not a number such as 12.50: its separators are out of place.")
    sign = "" if match["before"] + match["inner"] + match["after"] in ("", "+") else "-"
    number = Decimal(f"{sign}{parts[0]}.{parts[2]}{match['exponent'] or ''}")
    if number and number.adjusted() >= 18:
        raise Invalid("is too large.")
    return number


def _ambiguous(digits: str) -> Invalid:
    small, large = Decimal(digits.replace(",", ".")).normalize(), digits[:-4] + digits[-3:]
    advice = "without the comma" if "," in digits else f"as {large} or as {digits}0"
    return Ambiguous(f"{small:f} or {large}", f"Write it {advice}.")


def _day(text: str, day_first: bool | None) -> date:
    if match := re.fullmatch(r"([0-9]{4})([0-9]{2})([0-9]{2})", text):
        return date(*map(int, match.groups()))
    first, second, third = re.split(r"[-/., 年月]+", re.sub(r"(?<=[0-9])(st|nd|rd|th)\b", "", text).rstrip(".日"))
    if len(first) == 4 and first.isdigit():
        return date(int(first), _month(second), int(third))
    if len(third) not in (2, 4):
        raise ValueError
    year = int(third) + (2000 if len(third) == 2 else 0)
    if not first.isdigit():
        return date(year, _month(first), int(second))
    if not second.isdigit() or "." in text:
        # With points between them, the day comes first everywhere.
        return date(year, _month(second), int(first))
    a, b = int(first), int(second)
    if day_first is not None:
        return date(year, b, a) if day_first else date(year, a, b)
    readings = {date(year, month, day) for day, month in ((a, b), (b, a)) if month <= 12}
    if len(third) == 2 and a >= 20 and int(third) <= 28:
        readings.add(date(2000 + a, b, int(third)))
    if len(readings) > 1:
        raise Ambiguous(" or ".join(map(str, sorted(readings))), "Write it in that form.")
    (day,) = readings
    return day


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    (number,) = (number for number, name in enumerate(_MONTHS.split(), 1) if len(text) > 2 and name.startswith(text))
    return number


def _time_of_day(clock: re.Match[str], zone: tzinfo) -> time:
    hours, minutes, seconds, fraction, half, utc, sign, offset_hours, offset_minutes = clock.groups("")
    hour = int(hours)
    if half:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if half == "pm" else 0)
    if sign:
        zone = timezone(int(f"{sign}1") * timedelta(hours=int(offset_hours), minutes=int(offset_minutes or 0)))
    elif utc:
        zone = UTC
    return time(hour, int(minutes), int(seconds or 0), int(fraction[:6].ljust(6, "0")), zone)
