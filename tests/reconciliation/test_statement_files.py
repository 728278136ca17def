from datetime import date
from fractions import Fraction
from pathlib import Path

import pytest

from metering.core.errors import Invalid, TooLarge
from metering.reconciliation.statement import family
from metering.reconciliation.statement_files import MAX_FILE_BYTES, read_statement

FILES = Path(__file__).with_name("files")
TYPICAL = {"input": 1_000_000, "cache_read": 500_000, "cache_write": 0, "output": 100_000}


def read(name):
    return read_statement(name, (FILES / name).read_bytes())


def lines_of(text):
    return read_statement("bill.csv", text.encode()).lines


@pytest.mark.parametrize("name", ["plain.csv", "openai_usage.csv", "anthropic_usage.csv"])
def test_each_kind_of_usage_gives_disjoint_counts(name):
    statement = read(name)
    assert statement.lines[0].counts == TYPICAL
    assert sorted(statement.days) == [date(2025, 11, day) for day in (13, 14, 15)]


def test_openais_line_items_name_a_model_and_a_unit():
    assert [(line.model, line.unit, line.quantity, line.cost) for line in read("openai_cost.csv").lines] == [
        ("gpt-4o-2024-08-06", "input", 1_000_000, 2),
        ("gpt-4o-2024-08-06", "cache_read", 500_000, Fraction("0.1")),
        ("gpt-4o-2024-08-06", "output", 100_000, 1),
        ("gpt-4o-mini-2024-07-18", "cache_read", 0, 0),
        ("gpt-4o-mini-2024-07-18", "input", 47_200, Fraction("0.00708")),
        ("web search", "web_search", None, Fraction("0.05")),
    ]


def test_anthropics_console_speaks_dollars_and_its_api_cents():
    assert sum(line.cost for line in read("anthropic_cost.csv").lines) == Fraction("3.15")
    saved = read("anthropic_cost.json")
    assert [(line.model, line.cost) for line in saved.lines] == [
        ("claude-sonnet-4-5-20250929", Fraction("2.505")),
        ("code execution", Fraction("0.4")),
    ]
    assert saved.notes == ("anthropic_cost.json ends on a page that says more follow.",)


@pytest.mark.parametrize(
    "names",
    [
        ("Claude Sonnet 4.5", "claude-sonnet-4-5-20250929", "claude-sonnet-4-5"),
        ("Claude Haiku 3.5", "claude-3-5-haiku-20241022", "claude-3-5-haiku-latest", "Claude 3.5 Haiku 2024-10-22"),
        ("Claude Opus 4", "claude-opus-4-0", "claude-opus-4-20250514"),
        ("GPT-4o", "gpt-4o-2024-08-06"),
        ("ft:gpt-4o-2024-08-06:acme::abc", "ft-gpt-4o-2024-08-06"),
    ],
)
def test_spellings_of_one_model_meet(names):
    assert len({family(name) for name in names}) == 1


def test_different_models_stay_apart():
    names = ["gpt-4o", "gpt-4o-mini", "gpt-4.1", "gpt-4-1106", "claude-opus-4-1", "claude-opus-4", "claude-sonnet-4-5"]
    assert len({family(name) for name in names}) == len(names)


def test_a_file_as_a_german_spreadsheet_saves_it_gives_the_same_lines():
    clean = "date,model,input_tokens,output_tokens,cost\n2025-11-03,m,1500000,2000,1234.5\n"
    saved = (
        "\ufeffNovember\r\n\r\nDate;Model;Input Tokens;Output Tokens;Cost\r\n03.11.2025;m;1.500.000;2000;1.234,50\r\n"
    )
    assert lines_of(saved) == lines_of(clean)


@pytest.mark.parametrize(
    "days",
    [
        ("11/3/2025", "11/13/2025", "11/25/2025"),
        ("03/11/2025", "13/11/2025", "25/11/2025 00:00"),
        ("3/11/25", "13/11/25", "25/11/25"),
    ],
)
def test_a_later_date_settles_the_order_of_day_and_month(days):
    lines = lines_of("date,cost\n" + "".join(f"{day},1\n" for day in days))
    assert [line.day for line in lines] == [date(2025, 11, day) for day in (3, 13, 25)]


def test_a_sign_in_the_heading_is_accepted_for_its_own_currency():
    statement = read_statement("bill.csv", "date,Cost (€)\n2025-11-03,1.50".encode(), "EUR")
    assert statement.lines[0].cost == Fraction("1.5")


@pytest.mark.parametrize("columns", ["uncached_input_tokens,cache_read_tokens", "input_tokens,cache_read_input_tokens"])
def test_input_may_leave_the_cache_out_if_the_names_say_so(columns):
    assert lines_of(f"date,{columns},output_tokens\n2025-11-03,1000000,500000,100000")[0].counts == TYPICAL


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("date,model,cost\n", "has no rows"),
        ("date,model\n2025-11-03,m", "neither costs nor tokens"),
        ("model,cost\nm,1", 'no column "date"'),
        ("date,model,cost\n,m,1", 'row 2, column "date": the date is missing'),
        ("date,model,cost\n2025-11-03,m,", 'row 2, column "cost": the cost is missing'),
        ("date,input_tokens,output_tokens\n2025-11-03,,5", 'column "input_tokens": the count is missing'),
        ("date,cost\n2025-11-03,1\n2205-11-04,1", "more than ten years"),
        ("date,cost,currency\n2025-11-03,1,dollars", "not a currency code"),
        ("date,model,cost\n03/11/2025,m,1", "could be 2025-03-11 or 2025-11-03"),
        ("date,cost\n03/11/2025,1\n13/11/2025,1\n11/14/2025,1", "could be 2025-03-11 or 2025-11-03"),
        ("date,cost\n25/11/03,1\n25/11/04,1", "could be 2003-11-25 or 2025-11-03"),
        ("date,model,Cost (€)\n2025-11-03,m,1.50", "is not in USD. Give its currency, as EUR"),
        ("date,tokens,Cost (EUR)\n2025-11-03,5,1.50", "seems to hold the cost"),
        ("date,tokens,Cost in cents\n2025-11-03,5,150", "seems to hold the cost"),
        ("date,model,cost\n2025-11-03,m,1\n2025-11-03,Total,1", 'row 3, column "model": this is a total'),
        ("date,model,cost\n2025-11-03,m,€1.50", "is not in USD"),
        ("date,cost,currency\n2025-11-03,1,usd\n2025-11-04,1,eur", "in EUR and USD"),
        ("date,input_tokens,cost\n2025-11-03,5,1", 'no column "output_tokens"'),
        ("date,input_tokens,cached_tokens,output_tokens\n2025-11-03,5,6,0", "must include the cached tokens"),
        ("start_time,end_time,amount_value\n1762988400,1763074800,1", "more than one UTC day"),
        ('{"data": [', "not a page"),
        ('{"data": [{"start_time": 99999999999999999999}]}', "not a"),
        ('{"data": [{"start_time": 0, "results": [{"amount": {"value": "1e999999999"}}]}]}', "not a usable number"),
        ('{"data": [{"starting_at": "2025-11-03", "results": [{"amount": "NaN"}]}]}', "not a usable number"),
        ('{"data": [{"starting_at": "2025-11-03", "results": [{"amount": "lots"}]}]}', "not a number"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    with pytest.raises(Invalid, match=message):
        lines_of(text)


def test_a_file_past_the_limit_is_refused_unread():
    with pytest.raises(TooLarge):
        read_statement("big.csv", bytes(MAX_FILE_BYTES + 1))
