import csv
import io
import re
from decimal import Decimal

import pytest
from msgspec.structs import replace

from metering.core.errors import Invalid
from metering.pricing import book_of
from metering.pricing.price_export import price_list
from metering.pricing.prices import withdraw_price
from tests.pricing.test_price_import import load, stored
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.pricing import add, at, charge

pytestmark = sqlite_only


@pytest.fixture
def download(ledger):
    add(ledger, "mistake", input="9")
    add(ledger, input="1.875", output="10", effective_from="2026-01-05T10:30:12.250Z")
    add(ledger, input="2.5", output="1250", effective_from="2099-03-02")
    add(ledger, "007", input="0.123456789012345678")
    add(ledger, "old", input="1")
    add(ledger, "*", side="sell", customer_id="default", markup_percent="-12.5")
    add(ledger, "gpu", region="eu", units={"gpu_seconds": "0.004"})
    for model in "@cf/llama", "=1+1", "'=x", "#1", "Total":
        add(ledger, model, input="3", currency="EUR")
    write(ledger.db, withdraw_price, 1)
    write(ledger.db, withdraw_price, 5, at("2026-06-01"))
    return b"".join(price_list(stored(ledger), lambda price: "")).decode()


def edited(download, price_id, **cells):
    rows = list(csv.DictReader(io.StringIO(download)))
    rows[price_id - 1] |= {name.replace("_", " "): text for name, text in cells.items()}
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def test_a_download_changes_nothing_here_and_gives_an_empty_ledger_the_same_prices(ledger, new_ledger, download):
    again = load(ledger, download)
    assert (again.added, again.unchanged, again.notes) == ([], 12, [])
    other = new_ledger()
    assert load(other, download).notes == [
        "prices.csv, row 2 is withdrawn from its start, so it never applies, and is skipped."
    ]
    assert load(other, download).added == []
    copied, original = ([replace(each, id=0, created_at_ms=0) for each in stored(one)] for one in (other, ledger))
    assert copied == original[1:]


def test_a_download_that_a_spreadsheet_saved_again_changes_nothing(ledger, download):
    assert ",1.8750," in download  # With three places, a German spreadsheet reads 1875.
    german = io.StringIO()
    rows = csv.reader(io.StringIO(download))
    csv.writer(german, delimiter=";").writerows([re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", c) for c in row] for row in rows)
    assert load(ledger, "\ufeff" + german.getvalue()).added == []
    for text, price_id in [
        (edited(download, 4, Input="0.123456789"), 4),
        (edited(download, 2, From="05.01.2026 10:30"), 2),
    ]:
        done = load(ledger, text)
        assert (done.added, len(done.notes)) == ([], 1)
        assert f"row {price_id + 1} is price {price_id} with its digits rounded" in done.notes[0]


def test_an_edited_rate_applies_from_the_rows_date(ledger, download):
    def cost(when):
        return charge(book_of(ledger.db).value, when=when).cost_nanos

    later = edited(download, 2, Input="3", From="2026-09-01")
    assert [len(load(ledger, later).added) for _ in range(2)] == [1, 0]
    assert (cost("2026-08-31"), cost("2026-09-01")) == (2_875_000, 4_000_000)
    (added,) = load(ledger, edited(download, 2, Input="1.88")).added
    assert (added.rates["input"], cost("2026-08-31")) == (Decimal("1.88"), 2_880_000)


def test_an_unedited_row_never_undoes_a_later_correction_or_withdrawal(ledger, download):
    add(ledger, "gpu", region="eu", units={"gpu_seconds": "0.003"})
    write(ledger.db, withdraw_price, 3)
    write(ledger.db, withdraw_price, 5, at("2026-03-01"))
    add(ledger, "007", input="7")
    done = load(ledger, edited(edited(download, 2, Input="3"), 4, Input="0.123456789"))
    assert [(price.model, price.rates["input"]) for price in done.added] == [("m", 3)]
    assert [note.partition(". The row is skipped.")[0] for note in done.notes[1:]] == [
        'prices.csv, row 4 is price 3 for "m", which is withdrawn from 2099-03-02T00:00:00.000Z',
        'prices.csv, row 5 is price 4 for "007", which price 14 has replaced',
        'prices.csv, row 6 is price 5 for "old", which is withdrawn from 2026-03-01T00:00:00.000Z',
        'prices.csv, row 8 is price 7 for "gpu", which price 13 has replaced',
    ]
    assert [price.model for price in load(ledger, edited(download, 7, Id="")).added] == ["gpu"]


def test_an_edit_is_imported_once_even_if_it_restores_an_earlier_rate(ledger, new_ledger):
    def inputs(into, text):
        return [price.rates["input"] for price in load(into, text).added]

    for rate in "10", "7":
        add(ledger, input=rate)
    download = b"".join(price_list(stored(ledger))).decode()
    restored = edited(download, 2, Input="10")
    assert [inputs(ledger, restored) for _ in range(2)] == [[10], []]
    other = new_ledger()
    for model in "abc":  # Its ids are not those of the file.
        add(other, model, input="1")
    assert [inputs(other, download), inputs(other, edited(download, 1, Input="9"))] == [[10, 7], [9, 7]]
    for each in ledger, other:
        add(each, input="8")
        assert inputs(each, download) == []
    assert inputs(ledger, restored) == []


def test_an_edit_that_an_import_cannot_carry_out_is_refused_by_name(ledger, download):
    for price_id, cells, said in [
        (2, {"Withdrawn_from": "2026-09-01"}, "an import withdraws nothing, so price 2 would go on"),
        (2, {"Withdrawn_from": "2026-09-01", "Id": ""}, "an import withdraws nothing, so price 2 would go on"),
        (2, {"Status": "Withdrawn"}, 'it says "Withdrawn" beside no such date'),
        (3, {"From": "2099-04-01"}, "price 3 would still start at 2099-03-02"),
        (4, {"Model": "7"}, 'price 4 is for "007"'),
        (2, {"Input": "1875"}, "1875 looks like 1.875 without its decimal point"),
    ]:
        with pytest.raises(Invalid, match=f"row {price_id + 1}[,:].*{said}"):
            load(ledger, edited(download, price_id, **cells))
    assert len(stored(ledger)) == 12
    assert [price.model for price in load(ledger, edited(download, 4, Model="7", Id="")).added] == ["7"]


def test_a_later_date_settles_the_order_of_day_and_month(ledger):
    done = load(ledger, "Prices\nmodel,input,from\na,1,12/1/2026\nb,2,12/15/2026\nTotal,3,\n")
    assert [price.effective_from_ms for price in done.added] == [at("2026-12-01"), at("2026-12-15")]
    assert [note[:17] for note in done.notes] == ["prices.csv, row 1", "prices.csv, row 5"]


def test_a_hint_about_an_unknown_column_names_the_right_one_or_none(ledger):
    for heading, said in [
        ("input_token_price", 'Head it "input", and give each rate for a million tokens, not for one'),
        ("Completion (USD per 1K tokens)", 'Head it "output"'),
        ("web_search_price", 'Head it "web_search", and give each rate for one.'),
        ("ouptut", 'The nearest is "output"'),
        ("context_window", "is not a known column. Rename or delete it."),
    ]:
        with pytest.raises(Invalid, match=re.escape(said)):
            load(ledger, f"model,{heading}\nm,1\n")
