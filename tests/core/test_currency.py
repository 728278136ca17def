from decimal import Decimal

import pytest

from metering.core.currency import format_minor, tax_on, whole_minor
from metering.core.money import parse_amount


@pytest.mark.parametrize(
    ("amount", "currency", "printed"),
    [
        ("0.005", "USD", "0.01"),
        ("0.025", "USD", "0.03"),
        ("0.004999999", "USD", "0.00"),
        ("-0.005", "USD", "-0.01"),
        ("-0.004", "USD", "0.00"),
        ("1234.5", "JPY", "1,235"),
        ("1.2345", "KWD", "1.235"),
        ("1.23456", "CLF", "1.2346"),
        ("1.005", "XDR", "1.01"),
        ("123456789012345678.995", "IDR", "123,456,789,012,345,679.00"),
    ],
)
def test_a_half_is_rounded_away_from_zero_to_the_minor_unit(amount, currency, printed):
    assert format_minor(parse_amount(amount, "amount"), currency, grouped=True) == printed


def test_tax_is_rounded_once_from_the_exact_product():
    assert format_minor(tax_on(parse_amount("10.10", ""), Decimal("5"), "EUR"), "EUR") == "0.51"
    assert format_minor(tax_on(parse_amount("10.10", ""), Decimal("4.999999999999"), "EUR"), "EUR") == "0.50"


def test_a_part_of_a_cent_is_dropped_towards_zero():
    assert [whole_minor(nanos, "USD") for nanos in (19_999_999, -19_999_999)] == [10_000_000, -10_000_000]
