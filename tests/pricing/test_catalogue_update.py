"""Updating the list prices, through the command line, the API and running servers."""

import json

import pytest

from metering.core.errors import Conflict
from metering.pricing import catalogue_update, tables
from metering.pricing.catalogue import BUNDLED
from metering.pricing.catalogue_store import store_catalogue
from metering.pricing.catalogue_update import DEFAULT_URL, MAX_BYTES
from tests.support.catalogues import PRICES, book_with, model, provider, whole
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.pricing import all_entries, request, settle
from tests.support.sockets import wait_for

NEW = json.dumps([provider(model())])


def use(ledger, *names, provider="openai"):
    entries = settle(ledger, *(request(model=name, upstream=provider, provider=provider) for name in names))
    return [entry.cost_nanos for entry in entries]


def update(cli, data):
    return cli.json("catalogue", "update", "-", stdin=data if isinstance(data, str) else json.dumps(data))


def test_the_default_address_and_the_sample_data_are_the_packages():
    from genai_prices import types, update_prices

    assert DEFAULT_URL == update_prices.DEFAULT_UPDATE_URL
    assert types._providers_from_raw(json.loads(NEW))[0].models[0].prices.input_mtok == 2


def test_a_new_model_is_priced_by_every_running_server_and_no_entry_changes(launch, upstream, cli_for, tmp_path):
    first = launch(provider="openai")
    second, cli = launch(like=first), cli_for(first.ledger)
    first.call(model="new")
    before = first.entry()
    assert before.flags == ["unpriced"]
    (file := tmp_path / "prices.json").write_text(NEW)
    assert "newly_priced" in cli("catalogue", "update", file).out
    assert first.entry() == before
    for server in (first, second):
        server.call(model="new")
    assert [entry.amount for entry in first.entries(3)] == [None, "0.003000000", "0.003000000"]
    assert first.api.made("/rerate")["amount_change"] == "0.003000000"
    # A hard limit refuses an unpriced model, by the worker's own copy of the prices.
    first.api.made("/budgets", key_id=first.key_id, limit="10", period="month", hard=True)
    for server in (first, second):
        wait_for(lambda server=server: server.call(model="newer", max_tokens=9).status_code == 403)
        assert server.call(model="new", stream=False).headers["x-metering-amount"] == "0.003000000"


def test_a_whole_catalogue_says_what_changed_for_models_in_use_and_only_once(ledger, cli):
    def change(providers):
        models = providers["openai"]
        models["new"] = model()
        models["gpt-4o"]["prices"]["output_mtok"] = 12
        models["o1"]["price_variants"][0]["prices"]["input_mtok"] = 1
        models["gpt-4"]["prices"]["output_mtok"] = 1
        del models["o1-pro"], providers["groq"]

    names = ("new", "gpt-4o", "o1", "o1-pro", "gpt-5", "unknown")
    assert use(ledger, *names) == [None, 3_500_000, 21_000_000, 210_000_000, 2_250_000, None]
    entries, data = all_entries(ledger), {"units": {"input_tokens": {"per": 10**6, "price_key": "input_mtok"}}}
    data["providers"] = whole(change)
    done = update(cli, data)
    changes = {each["model"]: each for each in done["changes"]}
    assert {name: each["change"] for name, each in changes.items()} == {
        "new": "newly_priced",
        "gpt-4o": "changed",
        "o1": "other_rates_changed",
        "o1-pro": "no_longer_listed",
    }
    assert (changes["gpt-4o"]["old_rates"]["output"], changes["gpt-4o"]["new_rates"]["output"]) == ("10", "12")
    assert (done["partial"], all_entries(ledger)) == (False, entries)
    assert use(ledger, *names) == [3_000_000, 3_700_000, 21_000_000, None, 2_250_000, None]
    assert use(ledger, "llama-3.1-8b-instant", provider="groq") == [58_000]
    assert update(cli, data) == done | {"changed": False, "changes": []}


@sqlite_only
def test_a_part_of_a_catalogue_adds_to_it_and_a_reset_goes_back(ledger, cli):
    bundled = cli.json("catalogue", "show")
    assert (bundled["bundled"], bundled["source"][:13], bundled["updated_at"][:2]) == (True, "genai-prices ", "20")
    assert "All others keep their list prices" in cli("catalogue", "update", "-", stdin="\ufeff" + NEW).out
    assert not update(cli, NEW)["changed"]
    update(cli, [provider(model("other"))])
    assert use(ledger, "new", "other", "gpt-4o") == [3_000_000, 3_000_000, 3_500_000]
    assert cli.json("catalogue", "show")["models"] == bundled["models"] + 2
    assert "No list price is left for new, other" in cli("catalogue", "reset").err
    assert (cli.json("catalogue", "show"), use(ledger, "new")) == (bundled, [None])


def nested(depth):
    return {"or": [nested(depth - 1)]} if depth else {"equals": "new"}


def gutted(providers):
    for name, models in providers.items():
        providers[name] = dict(list(models.items())[:2])


@sqlite_only
def test_bad_data_is_refused_with_its_cause_and_the_old_catalogue_stays(ledger, cli, tmp_path):
    update(cli, NEW)
    before, file = cli.json("catalogue", "show"), tmp_path / "prices.json"
    bad_models = [
        (model(prices={"input_mtok": -1}), "input_mtok is -1"),
        (model(prices={"input_mtok": 1e30}), "from 0 to 1,000,000"),
        (model(prices={"input_mtok": "NaN"}), "is NaN"),
        (model(prices={"input_mtok": "1e-999999"}), "plain number"),
        (model(prices={"input_mtok": True}), "got `bool`"),
        (model(prices={"input_mtok": {"base": 1, "tiers": [{"start": 5, "price": -2}]}}), "is -2"),
        (model(prices=None), "Expected `array`"),
        (model(prices=[{"prices": PRICES, "constraint": {"start_date": "soon"}}]), "date"),
        (model(prices=[{"prices": PRICES, "constraint": {"start_time": "01:00:00Z"}}]), "end_time"),
        (model(price_variants=[{"prices": PRICES}]), "when it applies"),
        (model(match={"regex": "("}), "does not compile"),
        (model(match={"regex": "a{99999999999999999999}"}), "too large"),
        (model(match={"glob": "*"}), "glob"),
        (model(match={"contains": ""}), "length >= 1"),
        (model(match={}), "exactly one field"),
        (model(match=nested(9)), "levels deep"),
        (model("a\0"), "not printable"),
    ]
    for data, cause in [
        (b" ", "It is empty"),
        (NEW[:-9].encode(), "truncated"),
        (NEW.encode("utf-16"), "UTF-8"),
        (b"<html>", "not whole JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (MAX_BYTES + 1), "16,777,216 bytes"),
        ([], "0 models"),
        ({"data": []}, "`providers`"),
        ([{"id": "openai"}], "`models`"),
        ([provider(model()), provider(model())], "twice"),
        ([provider(model(), name="Open AI")], "provider's id"),
        ({"units": {"input_mtok": {"per": 1000}}, "providers": [provider(model())]}, "for 1,000 units"),
        (whole(gutted), "should be a whole catalogue"),
        *(([provider(model("good"), bad)], cause) for bad, cause in bad_models),
    ]:
        file.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        assert cause in cli("catalogue", "update", file, code=1).err, cause
    assert (cli.json("catalogue", "show"), use(ledger, "new", "good")) == (before, [3_000_000, None])


@sqlite_only
def test_the_api_fetches_only_http_and_repeats_no_secret(api, upstream, tmp_path, monkeypatch):
    def refusal(**body):
        response = api.post("/catalogue/update", json=body)
        assert response.is_client_error
        return response.json()["error"]["message"]

    (file := tmp_path / "prices.json").write_text(NEW)
    for address in (str(file), file.as_uri()):
        assert "url must look like" in refusal(url=address)
    assert "not both" in refusal(url=upstream.url, data=NEW)
    upstream.answers(b"", 302, headers={"location": f"{upstream.url}/moved"})
    assert "Redirects are not followed" in refusal(url=upstream.url) and len(upstream.calls) == 1
    upstream.answers(b'{"private": "words"}')
    assert "private" not in refusal(url=upstream.url)
    upstream.answers(b" " * (MAX_BYTES + 1))
    assert "16,777,216 bytes" in refusal(url=upstream.url)
    upstream.answers(NEW.encode())
    monkeypatch.setattr(catalogue_update, "DEFAULT_URL", upstream.url)
    assert "should be a whole catalogue" in refusal()
    assert api.get("/catalogue").json()["bundled"]
    done = api.made("/catalogue/update", url=f"http://me:secret@127.0.0.1:{upstream.port}/p.json?token=secret")
    assert done["catalogue"]["source"] == f"{upstream.url}/p.json, added to the earlier catalogue"


@sqlite_only
def test_a_provider_that_an_update_adds_can_be_an_upstreams(new_ledger, cli_for):
    cli = cli_for(new_ledger(upstreams=[{"name": "u", "base_url": "http://127.0.0.1", "provider": "newco"}]))
    update(cli, [provider(model(), name="newco")])
    assert cli.json("prices", "explain", "new")["cost"]["rates"]["listing"] == "newco/new"
    assert "the bundled data lacks" in cli("catalogue", "reset", code=1).err


@sqlite_only
def test_after_an_upgrade_the_stored_catalogue_applies_and_says_so(ledger, cli):
    data = whole(lambda providers: providers["openai"].update(new=model()))
    update(cli, data)
    with ledger.db.write() as connection:
        connection.execute(tables.catalogue.update().values(package_version="0.0.1"))
    assert "stored under genai-prices 0.0.1" in cli("catalogue", "show").err
    assert use(ledger, "new") == [3_000_000]
    assert update(cli, data)["catalogue"]["warning"] is None


def test_of_two_updates_at_once_the_second_is_refused_and_loses_nothing_of_the_first(ledger):
    first, second = (book_with(model(name)).catalogue for name in ("first", "second"))
    write(ledger.db, store_catalogue, first, "a file", replaces=BUNDLED)
    with pytest.raises(Conflict, match="Run this one again"):
        write(ledger.db, store_catalogue, second, "a file", replaces=BUNDLED)
    assert use(ledger, "first", "second") == [3_000_000, None]
