from tests.support.databases import sqlite_only
from tests.support.pricing import RATES, request, settle


def test_prices_are_added_listed_by_page_and_withdrawn(api):
    rates = {"input": "0.00000010", "output": "0"}
    added = api.post("/prices", json={"model": "m", **rates, "effective_from": "2026-01-01"})
    expected = {"id": 1, "side": "cost", "input": "0.0000001", "currency": "USD", "withdrawn_from": None}
    assert added.status_code == 201
    assert added.json().items() >= expected.items()
    api.made("/prices", model="*", side="sell", markup_percent="-10")
    page = api.get("/prices?limit=1").json()
    assert page["data"] == [added.json()]
    assert api.get(f"/prices?cursor={page['next_cursor']}").json()["data"][0]["markup_percent"] == "-10"

    assert api.made("/prices/1/withdraw", effective_from="2026-06-01")["withdrawn_from"] == "2026-06-01T00:00:00.000Z"
    assert api.post("/prices/1/withdraw", json={"effective_from": "2026-07-01"}).status_code == 409
    for _ in range(2):
        assert api.post("/prices/1/withdraw").json()["withdrawn_from"] == "2026-01-01T00:00:00.000Z"
    assert api.post("/prices/9/withdraw").status_code == 404


@sqlite_only
def test_a_bad_price_is_refused_with_its_field(api):
    for fields, named in [
        *(({"input": rate}, "input") for rate in ("-1", "NaN", "Infinity", "1e3", "1000000001", "", 2.5)),
        ({}, "needs a rate"),
        ({"input": "1", "model": "gpt-*"}, "never a pattern"),
        ({"input": "1", "model": "m "}, "space"),
        ({"input": "1", "customer_id": "default"}, "only a sell price"),
        ({"input": "1", "side": "sell", "customer_id": "nobody"}, "no customer"),
        ({"markup_percent": "5"}, "only a sell price"),
        ({"markup_percent": "-101", "side": "sell"}, "markup_percent"),
        ({"markup_percent": "5", "side": "sell", "input": "1"}, "not both"),
        ({"input": "1", "above_input_tokens": -1}, "above_input_tokens"),
        ({"input": "1", "currency": "DOLLAR"}, "currency"),
        ({"input": "1", "effective_from": "soon"}, "effective_from"),
        ({"inptu": "1"}, "inptu"),
    ]:
        answer = api.post("/prices", json={"model": "m", **fields})
        assert (answer.status_code, named in answer.json()["error"]["message"]) == (400, True), answer.text
    assert api.get("/prices").json()["data"] == []


def test_a_cost_in_another_currency_is_known_once_it_has_an_exchange_rate(new_ledger, api_for):
    api = api_for(ledger := new_ledger(currency="EUR"))
    api.made("/prices", model="m", currency="usd", effective_from="2026-01-01", **RATES)
    with ledger.transaction() as txn:
        (tagged,) = txn.tag_set_ids([{"team": "search"}])
    settle(ledger, request(tag_set_id=tagged), request())
    for bad in ({"currency": "EUR", "rate": "1"}, {"currency": "USD", "rate": "0"}):
        assert api.post("/exchange-rates", json=bad).status_code == 400
    added = api.made("/exchange-rates", currency="USD", rate="0.90", effective_from="2026-11-01")
    assert api.get("/exchange-rates?currency=USD").json()["data"] == [added]

    month = {"from": "2026-11-01", "to": "2026-12-01"}
    assert api.made("/rerate", **month, dry_run=True).items() >= {"entries": 2, "amount_change": "0.005400000"}.items()
    assert api.made("/rerate", **month, tag="team:search", model=["m"], flag="unpriced")["entries"] == 1
    assert api.made("/rerate", **month)["amount_change"] == "0.002700000"
    assert api.post("/rerate", json={"from": "2026-12-01", "to": "2026-11-01"}).status_code == 400


@sqlite_only
def test_customers_cannot_read_prices_and_readers_cannot_change_them(api):
    api.made("/customers", id="acme")
    for path in ("/prices", "/exchange-rates"):
        assert [who.get(path).status_code for who in (api.reader(), api.reader("acme"), api.key("acme"))] == [
            200,
            403,
            403,
        ]
    for path in ("/prices", "/prices/1/withdraw", "/exchange-rates", "/rerate"):
        assert api.reader().post(path, json={}).status_code == 403
