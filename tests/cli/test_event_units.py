"""Files of events that have named units."""

import json

import pytest

from metering.accounts.keys import NewKey, create_key
from tests.support.changes import write
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def load(ledger, cli, tmp_path):
    """Imports one event, given as the further columns and cells of a CSV file, or as a line's `units`."""
    key, _ = write(ledger.db, create_key, NewKey(name="jobs"))
    cli("prices", "add", "gpu", "--unit", "gpu_seconds=0.004", "--unit", "images=0.5", "--from", "2026-01-01")
    event = {"id": "e1", "key_id": key.id, "model": "gpu", "started_at": "2026-03-14"}

    def run(columns, cells=None, *options, separator=",", code=0):
        text = json.dumps(event)[:-1] + f', "units": {columns}}}'
        if cells is not None:
            text = f"{separator.join([*event, columns])}\n{separator.join([*event.values(), cells])}\n"
        (tmp_path / "events").write_text(text)
        return cli("events", "import", tmp_path / "events", *options, code=code)

    return run


def test_every_spelling_of_the_quantities_is_the_same_event(cli, load):
    assert "Their amount is 1.050000000 USD" in load("gpu_seconds,images", "12.5,2", "--dry-run").out
    assert cli.json("entries", "list") == []
    assert "Entered 1 new" in load('{"gpu_seconds": "12.5", "images": 2}').out
    for spelling in [
        ('{"images": "2.00", "gpu_seconds": 1.25e1, "pages": 0}',),
        ("units", '"{""gpu_seconds"":""12.50"",""images"":2.0}"'),
        ("Units", '"gpu_seconds=12.5, images=2"'),
        ("units", "images = 2; gpu_seconds = 12.5"),
        ("units.gpu_seconds,units.images,UNITS.PAGES", "12.500,2,"),
        ("GPU seconds,Units.Images,Notes,Job", "12.5,2,42,nightly"),
        ("unit,quantity,images", "gpu_seconds,12.5,2"),
    ]:
        assert "Entered 0 new, and skipped 1" in load(*spelling).out, spelling
    for spelling in ("gpu_seconds;images", "12,5;2"), ("units", "gpu_seconds=12,5,images=2"):
        assert "skipped 1" in load(*spelling, separator=";").out, spelling
    (entry,) = cli.json("entries", "list")
    assert (entry["units"], entry["amount"]) == ({"gpu_seconds": "12.5", "images": "2"}, "1.050000000")
    for other in ("gpu_seconds,images", "12.6,2"), ("gpu_seconds,images,region", "12.5,2,eu"):
        assert "with other content" in load(*other, code=1).err


def test_a_json_number_keeps_digits_that_a_float_would_lose(cli, load):
    load('{"gpu_seconds": 123456789012.123456789}')
    assert cli.json("entries", "list")[0]["units"] == {"gpu_seconds": "123456789012.123456789"}


def test_a_file_of_web_searches_needs_no_tokens(cli, load):
    load("web_searches,region", "3,eu")
    (entry,) = cli.json("entries", "list")
    assert (entry["details"], entry["region"]) == ({"web_searches": 3}, "eu")


def test_a_bad_name_or_quantity_is_named_with_its_row(cli, load):
    many = " ".join(f"u{n}=1" for n in range(17))
    for spelling, *said in [
        (("gpu_seconds", "-1"), "row 2", "gpu_seconds must be from 0"),
        (("gpu_seconds", "NaN"), "row 2", "gpu_seconds", '"NaN" is not a number'),
        (("gpu_seconds", "1e999"), "row 2", "gpu_seconds", "1e999"),
        (("gpu_seconds", "12 MIN"), "row 2", "not a bare number"),
        (("gpu_seconds", "1.23457E+11"), "row 2", "lost digits"),
        (("gpu_seconds", '"1,250"'), "row 2", "could be 1.25 or 1250"),
        (("units", "gpu_seconds=0.0000000001"), "row 2", "gpu_seconds", "9 decimal places"),
        (("units", "GPU=1"), "row 2", '"GPU" cannot name a unit'),
        (("units", "output_tokens=1"), "row 2", '"output_tokens" cannot name a unit'),
        (("units", "12.5"), "row 2", "as a name and a number"),
        (("units", "a=1 a=2"), "row 2", '"a" is given twice'),
        (("units", many), "row 2", "the limit is 16"),
        (("units,images", "images=1,1"), "row 2", '"images" is given twice'),
        (("units.GPU", "1"), "row 1", '"GPU" cannot name a unit'),
        (("images,units.images", "1,1"), "row 1", "is there twice"),
        (("unit,quantity", "pages,"), "row 2", '"pages"'),
        (("quantity", "1"), '"unit" and "quantity"'),
        (("images,gpu_second", "1,5"), "row 2", 'The nearest unit is "gpu_seconds"'),
        (("images,pages", "1,5"), "row 2", 'head it "units.pages"'),
        (("pages", "5"), 'Not known: "pages"'),
        *(((f'{{"pages": {bad}}}',), "line 1", "pages") for bad in ("NaN", "1e999", "-1", "true", "null", "[1]", '""')),
        (("[1]",), "line 1", "units"),
    ]:
        error = load(*spelling, code=1).err
        assert all(part in error for part in said), error
    assert cli.json("entries", "list") == []


def test_the_receipt_names_units_that_had_no_rate(load):
    for options in ["--dry-run"], []:
        done = load("gpu_seconds,units.pages", "12.5,3", "--json", *options)
        assert json.loads(done.out) == {"accepted": 1, "duplicates": 0, "unpriced": 0, "units_without_rate": ["pages"]}
        assert 'There is no rate for "pages" on "gpu"' in done.err
