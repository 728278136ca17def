from tests.support.databases import sqlite_only
from tests.support.pricing import request, settle


def words(text):
    return " ".join(text.split())


def test_a_request_is_priced_later_and_its_arithmetic_is_shown(ledger, cli):
    settle(ledger, request(request_id="req_1", cache_read_tokens=500))
    cli("prices", "add", "m", "--input", "2", "--output", "10", "--currency", "EUR", "--from", "2026-01-01")
    cli("exchange-rates", "add", "--currency", "EUR", "--rate", "1.5", "--from", "2026-01-01")
    cli("prices", "add", "--model", "*", "--side", "sell", "--markup", "-10", "--from", "2026-01-01")
    assert cli.json("rerate", "--model", "other")["entries"] == 0
    assert cli.json("rerate", "--dry-run", "--from", "2026-11-01")["amount_change"] == "0.005400000"
    assert "entries 1" in words(cli("rerate", "--flag", "unpriced").out)

    shown = words(cli("entries", "show", "req_1").out)
    assert "Amount unknown" in shown
    assert "Cost 0.006000000 USD, from price 1, at 1.5 USD for one EUR" in shown
    assert "cache_read 500 2.7 1000000 0.00135 at the rate of input" in shown
    assert [line["amount"] for line in cli.json("entries", "show", "req_1")[2]["cost_lines"]] == [
        "0.003",
        "0.0015",
        "0.0015",
    ]
    assert "no entry" in cli("entries", "show", "req_2", code=1).err
    assert cli.json("exchange-rates", "list")[0]["rate"] == "1.5"


@sqlite_only
def test_a_file_is_imported_once_and_a_price_withdrawn(cli, tmp_path):
    (file := tmp_path / "prices.csv").write_text("Model;Input\nm;2,5\n")
    assert [cli.json("prices", "import", file)["added"] for _ in range(2)] == [1, 0]
    assert 'row 2, column "input"' in cli("prices", "import", "-", stdin="model,input\nm,-1\n", code=1).err
    cli("prices", "withdraw", 1)
    (price,) = cli.json("prices", "list")
    assert (price["input"], price["withdrawn_from"]) == ("2.5", price["effective_from"])


@sqlite_only
def test_explain_says_which_price_wins_and_why(new_ledger, cli_for):
    cli = cli_for(new_ledger(upstreams=[{"name": "u", "base_url": "http://127.0.0.1:1", "provider": "openbase"}]))
    cli("prices", "add", "*", "--side", "sell", "--markup", "20", "--from", "2026-01-01")
    cli("prices", "add", "*", "--side", "sell", "--markup", "10", "--from", "2026-01-01", "--customer", "default")
    shown = words(cli("prices", "explain", "openai/gpt-4o", "--customer", "default").out)
    assert "price 2, a markup of 10% on the list price of openai/gpt-4o" in shown
    assert "Rates: input 2.75, output 11" in shown
    assert "price 2 is the customer's own" in shown
    early = cli.json("prices", "explain", "nobody/m", "--at", "2025-01-01")
    assert "does not have the model" in early["cost"]["why"]
    assert [candidate["why"] for candidate in early["sell"]["candidates"]] == ["not yet in force"]


@sqlite_only
def test_a_price_that_looks_like_a_slip_is_added_with_a_warning(new_ledger, cli_for):
    cli = cli_for(new_ledger(upstreams=[{"name": "openai", "base_url": "http://127.0.0.1:1"}]))
    misspelt = cli("prices", "add", "m", "--input", "2", "--upstream", "opnai").err
    assert 'no upstream "opnai"' in misspelt and 'They have "openai".' in misspelt
    assert 'no input rate for "a", "b"' in cli("prices", "import", "-", stdin="model,output\na,1\nb,2\n").err
    assert cli("prices", "add", "m", "--input", "0", "--output", "10", "--upstream", "openai").err == ""
    assert len(cli.json("prices", "list")) == 4


@sqlite_only
def test_a_price_takes_units_and_a_region(cli):
    assert "units" not in cli("prices", "add", "m", "--input", "1").out
    cli("prices", "add", "gpu", "--unit", "gpu_seconds=0.004", "--unit", "pages=1.50", "--region", "eu")
    assert "gpu cost eu USD gpu_seconds=0.004, pages=1.5" in words(cli("prices", "list").out)
    for units, said in [
        (["a=1", "a=2"], '"a" is given twice'),
        (["a"], "a name and a number"),
        (["a=0,5"], 'a: "0,5" is not a decimal'),
        (["A=1"], '"A" cannot name a unit'),
        ([f"u{n}=1" for n in range(65)], "the limit is 64"),
    ]:
        assert said in cli("prices", "add", "x", *(f"--unit={unit}" for unit in units), code=1).err
    assert len(cli.json("prices", "list")) == 2


def test_a_price_that_takes_rates_away_is_added_with_a_warning(new_ledger, cli_for):
    ledger = new_ledger(upstreams=[{"name": "u", "base_url": "http://127.0.0.1:1", "provider": "openai"}])
    cli = cli_for(ledger)

    def warning(model, *options):
        return cli("prices", "add", model, *options, *(["--output", "1"] if "--input" in options else [])).err

    assert warning("own", "--input", "1", "--unit", "pages=1", "--from", "2020-01-01") == ""
    assert "pages" not in warning("own", "--input", "2", "--from", "2019-01-01").replace("pages 1", "")
    assert warning("own", "--unit", "gpu_seconds=1") == warning("gpt-5", "--unit", "pages=1") == ""
    assert 'The price of "own" has no rate for "pages"' in warning("own", "--input", "2")
    assert "differs by service tier or for long prompts" in warning("gpt-5", "--input", "1")
    assert warning("gpt-5", "--input", "2") == warning("text-embedding-3-small", "--input", "1") == ""
    rows = "model,region,input,units\nnew,,1,pages=1\nnew,eu,2,image=1\n"
    said = cli("prices", "import", "-", "--dry-run", stdin=rows).err
    assert '"new" has no rate for "pages"' in said and 'Did you mean "images"?' in said
