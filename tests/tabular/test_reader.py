import io
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metering.core.errors import Invalid
from metering.core.times import format_time
from metering.tabular.reader import Table


def table(text, **options):
    data = text if isinstance(text, bytes) else text.encode()
    return Table(io.BytesIO(data), "f.csv", ["model"], ["cache_read", "day"], **options)


def cell(text, separator=",", neighbour=""):
    return next(iter(table(f'model{separator}cache_read\nm{separator}"{text}"\nn{separator}"{neighbour}"\n')))


@pytest.mark.parametrize(
    "text",
    [
        "model,cache_read\nm,2.5\n",
        "\ufeffmodel,cache_read\r\nm,2.5",
        "model,cache_read\rm,2.5\r",
        "model;cache_read\nm;2,5\n",
        "model\tcache_read\nm\t2.5\n",
        "model | cache_read\nm | 2.5\n",
        "sep=;\nmodel;cache_read\nm;2.5\n",
        'Prices, "by model\nModel\n,,\n Cache Read ,MODEL,\n\n,,\n2.5,m,\n,,\n',
        '"cacheRead", "Model"\n"2.5", "m"\n"cacheRead", "Model"\n# checked\n',
        ',model,cache-read,day\n,"=""m""",2.5\n,Total,2.5\n',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(text):
    assert [(row.text("model"), row.number("cache_read"), row.time("day")) for row in table(text)] == [
        ("m", Decimal("2.5"), None)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f.csv is empty"),
        ("a,b\n1,2\n", "has no header"),
        ("model\nm\n".encode("utf-16"), "is not UTF-8"),
        ("model\nm\n".encode("utf-16-le"), "is not UTF-8"),
        (b"model\n" + b"m\n" * 9000 + b"caf\xe9\n", "is not UTF-8"),
        ("Title\nmodel,Model\n", 'row 2: the column "model" is there twice'),
        ("model,cash_read\n", '"cash_read" is not a known column. The nearest is "cache_read"'),
        ("day,cache_read\n", 'the column "model" is missing'),
        ("model,cache_read\nm,2,5\n", "row 2 has a value under no heading"),
        ("model,cache_read,\nm,2,5\n", "row 2 has a value under no heading"),
        ('model,day\nm,\n"n,\no,\n', "row 3 is not CSV"),
        ("model\nTotal\nm\n", "row 2 is a total"),
        pytest.param("model\n" + "m" * 2_000_000, "a line of more than", id="long line"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(text, message):
    with pytest.raises(Invalid, match=message):
        list(table(text))


def test_another_programs_file_may_have_other_names_and_more_columns():
    found = table("Engine,Region\nm,eu\n", aliases={"engine": "model"}, ignore_others=True)
    assert list(found.columns) == ["model"]
    assert [row.text("model") for row in found] == ["m"]


@pytest.mark.parametrize(
    ("text", "number"),
    {
        "0,125": "0.125",
        "1.875": "1.875",
        ".5": "0.5",
        "1,250.50": "1250.5",
        "1.250,50": "1250.5",
        "1\u202f250,5": "1250.5",
        "1’250.5": "1250.5",
        "1,250,000": "1250000",
        "12,50,000": "1250000",
        "$2.50": "2.5",
        "2,50 $": "2.5",
        "USD 2": "2",
        "($2.50)": "-2.5",
        "−2": "-2",
        "1.5E-07": "0.00000015",
    }.items(),
)
def test_numbers_are_read_as_spreadsheets_spell_them(text, number):
    assert cell(text).number("cache_read", currency="USD") == Decimal(number)


def test_a_number_with_two_readings_is_refused_unless_the_file_shows_its_decimal_mark():
    with pytest.raises(Invalid) as refusal:
        cell("1,250", neighbour="2.5").number("cache_read")
    assert refusal.value.message == (
        'f.csv, row 2, column "cache_read": "1,250" could be 1.25 or 1250. Write it without the comma.'
    )
    for text, neighbour in [("1,250", ""), ("1.250", ""), ("1.250", "2,5")]:
        with pytest.raises(Invalid, match="could be"):
            cell(text, ";", neighbour).number("cache_read")
    assert cell("1,250", ";", "2,5").number("cache_read") == Decimal("1.25")
    assert cell("1.250", ";", "2.5").number("cache_read") == Decimal("1.25")


@pytest.mark.parametrize("text", ["NaN", "inf", "1e30", "1,2,3", "1 2", "-", ".", "--2", "(2", "€2", "2%", "10²", "2k"])
def test_what_is_not_a_number_in_the_currency_is_refused(text):
    with pytest.raises(Invalid, match='row 2, column "cache_read"'):
        cell(text).number("cache_read", currency="USD")


def test_a_count_is_whole():
    assert {cell(text).count("cache_read") for text in ("200000", "200,000", "200 000", "200000.0", "2E+05")} == {
        200000
    }
    assert cell("200.000", ";", "2,5").count("cache_read") == 200000
    for text in ("2.5", "-1", "$2", "200.000", "1.23457E+11"):
        with pytest.raises(Invalid):
            cell(text).count("cache_read")


@pytest.mark.parametrize(
    "text",
    [
        *("2026-11-30", "2026/11/30", "20261130", "30.11.2026", "30.11.26", "30/11/2026", "11/30/2026", "11/30/26"),
        *("30-Nov-26", "Nov 30, 2026", "Monday, 30th November 2026", "2026年11月30日", "46356", "11/30/2026 12:00 AM"),
        *("2026-11-29T23:00:00.000Z", "2026-11-29 11:00:00 PM UTC", "2026-11-29 18:00-05:00", "1795993200"),
    ],
)
def test_times_are_read_as_spreadsheets_spell_them(text):
    assert format_time(cell(text).time("cache_read", ZoneInfo("Europe/Berlin"))) == "2026-11-29T23:00:00.000Z"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01/02/2026", "could be 2026-01-02 or 2026-02-01"),
        ("25/11/26", "could be 2025-11-26 or 2026-11-25"),
        ("2026-02-30", "is not a date"),
        ("13/13/2026", "is not a date"),
        ("2026-11-30 09:00 EST", "is not a date"),
        ("Nov-26", "is not a date"),
    ],
)
def test_a_time_with_two_readings_or_none_is_refused(text, message):
    with pytest.raises(Invalid, match=message):
        cell(text).time("cache_read")


@given(st.text("0123456789.,-+/: eE$(%)TZ'", max_size=24))
def test_any_cell_gives_a_value_or_a_refusal_that_names_it(text):
    row = cell(text)
    for read in (row.number, row.count, row.time):
        try:
            assert (read("cache_read") is None) == (not text.strip())
        except Invalid as refusal:
            assert refusal.message.startswith('f.csv, row 2, column "cache_read"')
