import io
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from metering.core.errors import Invalid
from metering.operations.prices import import_prices
from metering.pricing import book_of
from metering.pricing.prices import list_prices, withdraw_price
from tests.support.changes import run, write
from tests.support.databases import sqlite_only
from tests.support.pricing import add, at, charge

CLEAN = """model,side,input,output,above_input_tokens,markup_percent,effective_from
m,cost,2,10.5,,,2026-01-31
m,cost,4,1250,200000,,2026-01-31
*,sell,,,,20,
"""
SAVED = """\ufeffsep=;\r
Price list;;\r
\r
Model;Side;Input;Output;Above input tokens;Markup %;Effective from;Notes\r
m;Cost;2,00 $;10,50 $;;;31.01.2026;agreed\r
;;;;;;;\r
m;COST;4;1.250,00;200.000;;31/01/2026;\r
*;Sell;;;;20%;;\r
"""


def load(ledger, text, dry_run=False):
    return run(ledger, import_prices, io.BytesIO(text.encode()), "prices.csv", dry_run).result


def stored(ledger):
    with ledger.db.read() as connection:
        return list_prices(connection)


def test_a_file_from_a_spreadsheet_says_the_same_as_a_clean_one_and_adds_nothing_twice(ledger):
    assert len(load(ledger, SAVED, dry_run=True).added) == 3
    assert stored(ledger) == []
    load(ledger, SAVED)
    again = load(ledger, CLEAN)
    assert (again.added, again.unchanged) == ([], 3)
    first, second, markup = stored(ledger)
    assert (first.rates, first.effective_from_ms) == ({"input": 2, "output": Decimal("10.5")}, at("2026-01-31"))
    assert (second.rates["output"], second.above_input_tokens, markup.markup_percent) == (1250, 200_000, 20)


def test_imports_at_the_same_time_add_each_price_once(ledger):
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: len(load(ledger, CLEAN).added), range(4))) == len(stored(ledger)) == 3


def test_a_file_wins_again_over_what_has_replaced_or_withdrawn_its_prices(ledger):
    load(ledger, CLEAN)
    add(ledger, input="9", effective_from="2026-01-31")
    write(ledger.db, withdraw_price, 3)
    assert [price.model for price in load(ledger, CLEAN).added] == ["m", "*"]
    assert charge(book_of(ledger.db).value).cost_nanos == 3_050_000


@sqlite_only
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('n,,"1,250",,,', 'row 3, column "input": "1,250" could be 1.25 or 1250'),
        ("n,,-2,,,", 'row 3, column "input": -2 is outside'),
        ("n,,inf,,,", 'row 3, column "input": "inf" is not a number'),
        ("n,,1e12,,,", 'row 3, column "input": 1000000000000 is outside'),
        ("n,,1e-30,,,", 'row 3, column "input": has more than 18 decimal places'),
        ("n,,€2,,,", 'row 3, column "input": "€2" is not in USD'),
        ("n,,,,,", 'row 3, column "input": a price needs a rate'),
        (",,2,,,", 'row 3, column "model": it is empty'),
        ("n,buy,2,,,", 'row 3, column "side"'),
        ("n,sell,2,acne,,", 'row 3, column "customer_id": there is no customer "acne"'),
        ("n,,2,,EURO,", 'row 3, column "currency"'),
        ("n,,2,,,01/02/2026", 'row 3, column "effective_from": "01/02/2026" could be'),
        ("m,,3,,,", "row 3: row 2 prices the same thing"),
    ],
)
def test_a_bad_cell_is_named_and_nothing_is_added(ledger, row, message):
    with pytest.raises(Invalid, match=f"prices.csv, {message}"):
        load(ledger, f"model,side,input,customer_id,currency,effective_from\nm,,2,,,\n{row}\n")
    assert stored(ledger) == []


def test_units_and_regions_are_imported_in_any_spelling_and_compared(ledger):
    assert (
        len(load(ledger, "model,region,units\ngpu,,gpu_seconds=0.004 images=1\ngpu,eu,gpu_seconds=0.005\n").added) == 2
    )
    for same in (
        "model;region;units.gpu_seconds;Images\ngpu;;0,0040;1\ngpu;EU;0,005 $;\n",
        'model,region,units\ngpu,eu,"{""gpu_seconds"":0.005}"\n',
        "model,region,gpu_seconds\ngpu,eu,5e-3\n",
    ):
        assert load(ledger, same).added == []
    assert len(load(ledger, "model,region,gpu_seconds\ngpu,eu,0.006\ngpu,us,0.005\n").added) == 2
    for cell, message in ("pages=-1", "pages: -1 is outside"), ("Pages=1", '"Pages" cannot'), ("a=€1", "not in USD"):
        with pytest.raises(Invalid, match=f'row 3, column "units": .*{message}'):
            load(ledger, f"model,units\nx,a=1\ny,{cell}\n")
    with pytest.raises(Invalid, match='"pages" is not a known column'):
        load(ledger, "model,pages\nx,1\n")
    assert len(stored(ledger)) == 4
