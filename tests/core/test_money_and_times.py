from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metering.core.errors import Invalid
from metering.core.money import format_decimal, format_nanos, parse_amount, to_nanos
from metering.core.times import bounds, format_time, month_bounds, parse_time


@given(st.integers(-(10**27) + 1, 10**27 - 1))
def test_an_amount_survives_being_written_out(nanos):
    assert parse_amount(format_nanos(nanos), "amount") == nanos


@pytest.mark.parametrize("text", ["NaN", "1e3", "1,5", "", "0.0000000001", "1" * 19, "٣"])
def test_an_amount_that_is_not_plain_and_exact_is_refused(text):
    with pytest.raises(Invalid, match="amount"):
        parse_amount(text, "amount")


def test_rounding_is_half_to_even_and_no_exponent_is_printed():
    assert [to_nanos(Decimal(text)) for text in ("0.5E-9", "1.5E-9", "2.5E-9")] == [0, 2, 2]
    assert [format_decimal(Decimal(text)) for text in ("0E-9", "1E+2", "2.400")] == ["0", "100", "2.4"]


def test_a_day_follows_the_clocks():
    start, end = bounds("day", parse_time("2026-03-08T12:00:00-04:00", "at"), ZoneInfo("America/New_York"))
    assert (format_time(start), format_time(end)) == ("2026-03-08T05:00:00.000Z", "2026-03-09T04:00:00.000Z")


def test_a_month_and_a_bare_date_begin_where_the_zone_says():
    kathmandu = ZoneInfo("Asia/Kathmandu")
    assert format_time(month_bounds("2026-12", kathmandu)[1]) == "2026-12-31T18:15:00.000Z"
    assert parse_time("2027-01-01", "to", kathmandu) == parse_time("2027-01-01T00:00:00 05:45", "to")
