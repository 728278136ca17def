"""A change of prices says what follows from it, through the API and the command line."""

import csv
import io
import json

import pytest

from tests.support.catalogues import model, provider
from tests.support.databases import sqlite_only
from tests.support.pricing import add, all_entries, at, request, settle

RATES = {"input": "2", "output": "10"}
MILLIONS = {"uncached_input_tokens": 4_000_000, "output_tokens": 1_000_000}
"""They cost 18 at `RATES`."""
OPENAI = {"name": "u", "base_url": "http://127.0.0.1:1", "provider": "openai"}


@pytest.fixture(autouse=True)
def december(clock):
    clock("2026-12-02T09:00:00Z")


def preview(api, path, /, **body):
    return api.made(f"{path}?preview=true", **body)


def warnings_of(api, **price):
    """Adds the price. The preview and the answer have the same warnings."""
    foreseen = preview(api, "/prices", **price)["warnings"]
    assert api.made("/prices", **price).get("warnings", []) == foreseen
    return " ".join(foreseen)


def statuses(api):
    return [(each["status"], each["superseded_by"]) for each in api.get("/prices").json()["data"]]


def test_a_correction_that_would_lose_says_so_and_can_withdraw_the_winner(ledger, api, cli):
    add(ledger, input="20", output="100", effective_from="2026-12-02T08:00:00Z")
    settle(ledger, request("2026-12-02T08:30:00Z", **MILLIONS))
    correction = {"model": "m", "effective_from": "2026-12-02", **RATES}
    offer = preview(api, "/prices", **correction)["options"]["withdraw_overlapping"]
    assert "Withdraw price 1" in offer and "1 request, charged at 180.00 USD" in offer
    assert "starts later, at 2 Dec 2026, 08:00:00 UTC, and still wins" in warnings_of(api, **correction)
    assert statuses(api) == [("in_force", None), ("superseded", 1)]
    assert "superseded" in cli("prices", "list").out
    assert "Price 2, the newest for them, is superseded by price 1" in api.made("/rerate")["why_unchanged"]

    options = "--input", "2", "--output", "10", "--from", "2026-12-02", "--withdraw-overlapping"
    done = cli("prices", "add", "m", *options)
    assert "Withdrew price 1." in done.out and done.err == ""
    assert statuses(api) == [("withdrawn", None), ("superseded", 3), ("in_force", None)]
    assert api.made("/rerate")["amount_change"] == "-162.000000000"


@sqlite_only
def test_each_way_in_which_prices_overlap_is_told_apart(new_ledger, api_for):
    api = api_for(ledger := new_ledger(upstreams=[OPENAI]))
    sell = {"side": "sell"}
    for number, (old, new, said, can_withdraw) in enumerate(
        [
            ({}, {}, "", False),
            ({"effective_from": "2026-06-01", **RATES}, {"effective_from": "2026-02-01"}, "", False),
            ({"effective_from": "2027-01-01"}, {}, "starts later, at 2027-01-01", False),
            ({"upstream": "u"}, {}, "names the upstream, and still wins all the same requests", True),
            ({"above_input_tokens": 0}, {}, "has a higher threshold, and still wins all", True),
            ({"service_tier": "batch"}, {}, "names the service tier, so it still wins over the new price", False),
            ({"above_input_tokens": 9}, {"region": "eu"}, "names the region, so it wins over price", False),
            ({"region": "us"}, {"region": "eu"}, "", False),
            ({}, {"region": "eu"}, "", False),
            (sell, {"effective_from": "2025-01-01"}, "", False),
            (sell | {"customer_id": "default"}, sell, "", False),
        ]
    ):
        add(ledger, f"m{number}", **{"input": "1", "output": "1"} | old)
        found = preview(api, "/prices", model=f"m{number}", **RATES, **new)
        assert said in " ".join(found["warnings"]) and len(found["warnings"]) == bool(said), (old, new, found)
        assert ("withdraw_overlapping" in found["options"], bool(found["effects"])) == (can_withdraw, bool(said))
    add(ledger, "paged", effective_from="2026-06-01", units={"pages": "1"}, **RATES)
    found = preview(api, "/prices", model="paged", effective_from="2026-01-01", units={"pages": "2"})
    assert "still wins from then on for pages" in found["warnings"][0] and found["options"] == {}
    add(ledger, "dated-2026-01-01", input="1", output="1")
    assert "names the model more exactly" in warnings_of(api, model="dated", **RATES)
    add(ledger, "*", side="sell", customer_id="default", markup_percent="5")
    assert "is the customer's own, so it still wins" in warnings_of(api, model="new", **sell, **RATES)


def test_a_price_that_starts_after_unpriced_requests_offers_to_start_with_them(ledger, api, cli):
    settle(ledger, request("2026-11-20"), request("2026-11-15T09:30:00.250Z"), request("2026-11-01", model="other"))
    first = "2026-11-15T09:30:00.250Z"
    assert "15 Nov 2026, 09:30:00 UTC" in preview(api, "/prices", model="m", **RATES)["options"]["from_first_unpriced"]
    assert '2 unpriced requests started before the price of "m" does' in warnings_of(api, model="m", **RATES)
    result = api.made("/rerate", model="m")
    assert (result["entries"], result["examined"], result["still_unpriced"]) == (0, 2, 2)
    assert [(each["cause"], each["first_started_at"]) for each in result["unpriced"]] == [("starts_later", first)]
    said = cli("rerate", "--model", "m")
    assert "gives no amount for the 2 requests examined" in said.out
    assert "Price 1 starts only later" in said.err and f"Add a price from {first} or earlier." in said.err

    added = api.made("/prices", model="m", from_first_unpriced=True, **RATES)
    assert added["effective_from"] == first and "warnings" not in added
    result = api.made("/rerate")
    assert (result["entries"], [each["model"] for each in result["unpriced"]]) == (2, ["other"])


@sqlite_only
def test_a_rerate_names_each_cause_of_what_stays_unpriced(ledger, api):
    add(ledger, "foreign", currency="EUR", **RATES)
    add(ledger, "pages", input="1")
    api.made(f"/prices/{add(ledger, 'gone', **RATES).id}/withdraw", effective_from="2026-02-01")
    add(ledger, "marked", side="sell", markup_percent="5")
    pages = request(model="pages", uncached_input_tokens=0, output_tokens=0, units={"pages": "2"})
    settle(ledger, pages, *(request(model=name) for name in ("foreign", "gone", "marked", "unknown")))
    result = api.made("/rerate")
    assert {each["model"]: each["problem"] for each in result["unpriced"]} == {
        "pages": "Price 2 has no rate for pages.",
        "foreign": "No exchange rate for EUR was in force.",
        "gone": "Price 3 is withdrawn from 2026-02-01.",
        "marked": "Price 4 is a markup, and there is no cost price or list price to mark up.",
        "unknown": "There is no price of yours, and no list price.",
    }
    assert result["warnings"][-1] == "Still unpriced, of other models or for other causes: 2."


@sqlite_only
def test_a_rerate_that_changes_nothing_says_why(ledger, api):
    add(ledger, **RATES)
    settle(ledger, request(model="m-2026-01-01"))
    assert api.made("/rerate", to="2026-01-01")["why_unchanged"] == "No request matches the range and the filters."
    assert 'as it was served, such as "m-2026-01-01"' in api.made("/rerate", model="M")["why_unchanged"]
    assert api.made("/rerate")["why_unchanged"].endswith("the same figures as before for the 1 request examined.")
    add(ledger, input="1", output="1", effective_from="2026-12-01")
    assert "Price 2, the newest for them, starts only later, at 2026-12-01." in api.made("/rerate")["why_unchanged"]


def test_a_month_is_rerated_with_its_late_requests_and_previewed_first(ledger, api, cli):
    settle(ledger, request("2026-10-10", **MILLIONS))
    with ledger.transaction() as txn:
        txn.close_until(at("2026-11-01"))
    settle(ledger, request("2026-10-20", **MILLIONS), request("2026-12-01"))
    add(ledger, **RATES)
    said = cli("rerate", "--period", "2026-10", "--preview").out
    assert "This corrects 2 requests: revenue changes by 36.00 USD" in said
    assert "corrections of 1 request are booked in 2026-11" in said and len(all_entries(ledger)) == 3
    assert api.made("/rerate", period="2026-11")["amount_change"] == "18.000000000"
    assert api.post("/rerate", json={"period": "2026-11", "to": "2026-12-01"}).status_code == 400


@sqlite_only
@pytest.mark.parametrize(
    ("price", "said"),
    [
        ({"model": "m", "input": "2"}, 'no output rate for "m"'),
        ({"model": "m", "currency": "EUR", **RATES}, "has no exchange rate for EUR"),
        ({"model": "Used", **RATES}, 'a price for "Used" does not apply to "used"'),
        ({"model": "GPT-4", **RATES}, 'a price for "GPT-4" does not apply to "gpt-4"'),
        ({"model": "m", "side": "sell", "markup_percent": "20"}, 'No cost is known for "m"'),
        ({"model": "*", "side": "sell", "markup_percent": "20"}, 'No cost is known for "used"'),
        ({"model": "gpt-4", "side": "sell", "units": {"pages": "1"}}, "on top of what the tokens cost"),
    ],
)
def test_a_slip_gets_one_warning_whether_it_is_added_or_imported(new_ledger, api_for, cli_for, price, said):
    api = api_for(ledger := new_ledger(upstreams=[OPENAI]))
    settle(ledger, request(model="used", upstream="u", provider="openai"))
    row = price | ({"units": "pages=1"} if "units" in price else {})
    imported = cli_for(ledger)(
        "prices", "import", "-", "--preview", stdin=f"{','.join(row)}\n{','.join(row.values())}\n"
    )
    assert "Prices to add: 1." in imported.out
    assert said in (warning := warnings_of(api, **price)) and imported.err == f"Warning: {warning}\n"


@sqlite_only
def test_a_sound_price_is_not_questioned(new_ledger, api_for):
    api = api_for(new_ledger(upstreams=[OPENAI]))
    api.made("/exchange-rates", currency="EUR", rate="1.1", effective_from="2026-01-01")
    for price in [
        {"model": "text-embedding-3-small", "input": "1"},
        {"model": "Qwen/Qwen3-32B", "currency": "EUR", **RATES},
        {"model": "gpt-4", "side": "sell", "markup_percent": "20"},
        {"model": "*", "side": "sell", "markup_percent": "10"},
        {"model": "gpt-4", "side": "sell", "input": "0", "output": "0", "units": {"pages": "1"}},
        {"model": "gpt-4", "side": "sell", "units": {"images": "1"}},
    ]:
        assert preview(api, "/prices", **price) == {"effects": [], "warnings": [], "options": {}}, price
        api.made("/prices", **price)


def test_an_import_can_withdraw_what_would_win_but_never_its_own_rows(ledger, api, cli):
    add(ledger, input="20", output="100", effective_from="2026-06-01")
    header, earlier = "model,input,output,from\n", "m,2,10,2026-01-01\n"
    history = header + earlier + "m,20,100,2026-06-01\n"
    assert cli("prices", "import", "-", "--dry-run", stdin=history).err == ""
    assert "still wins" in cli("prices", "import", "-", "--dry-run", stdin=header + earlier).err
    cli("prices", "import", "-", "--dry-run", "--withdraw-overlapping", stdin=header + earlier)
    assert statuses(api) == [("in_force", None)]
    cli("prices", "import", "-", "--withdraw-overlapping", stdin=header + earlier)
    assert statuses(api) == [("withdrawn", None), ("in_force", None)]


def test_a_withdrawal_with_no_date_is_backdated_and_says_what_that_does(ledger, api, cli):
    add(ledger, input="1", output="5")
    add(ledger, effective_from="2026-11-01", **RATES)
    settle(ledger, request(**MILLIONS), request(**MILLIONS), request("2026-10-01"))
    assert preview(api, "/prices/2/withdraw", effective_from="now")["warnings"] == []
    foreseen = preview(api, "/prices/2/withdraw")
    assert "What applies in its place: price 1" in foreseen["effects"][1]
    assert "corrects 2 requests: revenue changes by -18.00 USD" in foreseen["effects"][2]
    done = api.made("/prices/2/withdraw")
    assert done["withdrawn_from"] == done["effective_from"] and done["warnings"] == foreseen["warnings"]
    assert "has priced 2 requests, charged at 36.00 USD" in done["warnings"][0]
    assert api.made("/rerate")["amount_change"] == "-18.000000000"
    assert 'No other price is left for "m"' in cli("prices", "withdraw", 1, "--from", "now").err
    assert api.made("/rerate")["entries"] == 0


def test_an_exchange_rate_says_what_it_misses_what_it_changes_and_what_still_wins(ledger, api):
    add(ledger, currency="EUR", **RATES)
    settle(ledger, request(**MILLIONS))
    euro = {"currency": "EUR", "rate": "1.5"}
    foreseen = preview(api, "/exchange-rates", **euro)
    assert "1 unpriced request started before this rate does" in foreseen["warnings"][0]
    assert list(foreseen["options"]) == ["from_first_unpriced"]
    assert "warnings" not in api.made("/exchange-rates", from_first_unpriced=True, **euro)
    assert api.made("/rerate")["amount_change"] == "27.000000000"

    assert preview(api, "/exchange-rates", currency="EUR", rate="1.6")["effects"] == []
    assert "right way round" in preview(api, "/exchange-rates", currency="EUR", rate="0.67")["warnings"][0]
    foreseen = preview(api, "/exchange-rates", currency="EUR", rate="1.6", effective_from="2026-11-15")
    assert "corrects 1 request: revenue changes by 1.80 USD" in foreseen["effects"][1]
    early = api.made("/exchange-rates", currency="EUR", rate="1.6", effective_from="2026-11-01")
    assert "1.5 starts later, at 2026-11-15" in early["warnings"][0] and early["status"] == "superseded"
    assert [each["id"] for each in api.get("/exchange-rates?search=eur 1.6").json()["data"]] == [2]


@sqlite_only
def test_a_change_of_the_catalogue_is_previewed_and_its_models_are_listed(ledger, api, cli):
    settle(ledger, request(model="gpt-4o", upstream="openai", provider="openai"))
    data = json.dumps([provider(model("gpt-4o"))])
    assert "gpt-4o (openai): changed. Was: input 2.5," in preview(api, "/catalogue/update", data=data)["effects"][2]
    assert api.get("/catalogue").json()["bundled"] and preview(api, "/catalogue/reset")["effects"] == []
    api.made("/catalogue/update", data=data, name="mine.json")
    assert preview(api, "/catalogue/update", data=data)["effects"] == []
    assert "The stored data (mine.json" in cli("catalogue", "reset", "--preview").out
    first = api.get("/catalogue/models?provider=openai&search=GPT-4o&limit=2").json()
    rest = api.get(f"/catalogue/models?provider=openai&search=GPT-4o&cursor={first['next_cursor']}").json()
    listed = cli.json("catalogue", "list", "--provider", "openai", "--search", "gpt-4o")
    assert first["data"] + rest["data"] == listed
    assert next(each["rates"]["input"] for each in listed if each["model"] == "gpt-4o") == "2"


def test_the_price_book_is_searched_and_exported_with_each_status(ledger, api, cli):
    for start in "2026-01-01", "2026-02-01", "2027-01-01":
        add(ledger, effective_from=start, **RATES)
    add(ledger, "Éclair", region="eu", **RATES)
    for query, ids in ("search=éCLAIR eu", [4]), ("status=in_force", [2, 4]), ("search=superseded", [1]):
        assert [each["id"] for each in api.get(f"/prices?{query}").json()["data"]] == ids
    text = cli("prices", "export").out
    assert text.encode() == api.get("/exports/prices.csv").content
    assert [row[-1] for row in csv.reader(io.StringIO(text))] == [
        "Status",
        "In force",
        "Scheduled",
        "In force",
        "Superseded",
    ]
    assert cli.json("prices", "import", "-", stdin=text)["added"] == 0
