import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from metering.core.times import parse_time
from tests.support.databases import sqlite_only
from tests.support.entries import book
from tests.support.isolation import without_noise

FEE = {"id": "fee-1", "customer_id": "default", "amount": "12.50", "reason": "Support", "category": "fee"}


def ids(answer):
    return [entry["id"] for entry in answer.json()["data"]]


def test_a_list_is_paged_from_either_end_and_followed_by_after(ledger, api):
    book(ledger, *({"model": "ab"[n % 2]} for n in range(120)))
    first = api.get("/entries")
    assert (ids(first), first.json()["next_cursor"]) == (list(range(1, 101)), "100")
    last = api.get("/entries?cursor=100&limit=20")
    assert (ids(last), last.json()["next_cursor"]) == (list(range(101, 121)), None)
    assert ids(api.get("/entries?order=desc&model=a&limit=2&cursor=119")) == [117, 115]
    assert ids(api.get("/entries?after=118")) == [119, 120]
    assert [api.get(f"/entries?{query}").status_code for query in ("limit=1001", "cursor=x", "after=-1")] == [400] * 3


def test_a_customer_sees_its_rates_but_nothing_of_their_cost(api):
    api.made("/prices", model="m", input="2", output="10", effective_from="2020-01-01")
    api.made("/prices", model="*", side="sell", markup_percent="20", effective_from="2020-01-01")
    key, other = api.key(), api.key()
    event = {"id": "1", "key_id": key.key_id, "model": "m", "started_at": "2026-03-01", "output_tokens": 100}
    api.made("/events", events=[event])
    full, own = api.get("/entries/1").json(), key.get("/entries").json()["data"][0]
    assert (full["cost"], full["amount"], full["cost_rates"]["input"]) == ("0.001000000", "0.001200000", "2")
    assert own["sell_rates"] == {"input": "2.4", "output": "12"}
    assert full.keys() - own.keys() == {"cost", "reported_cost", "cost_rates"}
    assert (ids(other.get("/entries")), other.get("/entries/1").status_code) == ([], 404)


def test_an_invoice_line_leads_to_its_entries(ledger, api):
    book(ledger, {"model": "a"}, {"model": "b"}, {"model": "a"}, {"model": "a", "at": "2026-04-02"})
    api.made("/periods/2026-03/close")
    (invoice,) = api.made("/periods/2026-03/invoices")["data"]
    (line,) = (line["id"] for line in invoice["lines"] if line["model"] == "a")
    assert ids(api.get("/entries", params={"invoice_line": line})) == [1, 3]
    assert api.get("/usage", params={"invoice_line": line}).json()["total"]["amount"] == "2.000000000"


def test_an_adjustment_is_booked_once_however_it_is_repeated(api):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: api.post("/adjustments", json=FEE), range(4)))
    assert sorted(answer.status_code for answer in answers) == [200, 200, 200, 201]
    assert len({answer.text for answer in answers}) == 1
    for change in ({"amount": "12.51"}, {"booked_at": "2026-03-01"}, {"cost": "1"}):
        answer = api.post("/adjustments", json=FEE | change)
        assert (answer.status_code, f"differs in {next(iter(change))}" in answer.text) == (409, True)
    total = api.get("/usage").json()["total"]
    assert (total["amount"], total["requests"], total["unpriced_requests"]) == ("12.500000000", 0, 0)


def test_an_adjustment_is_booked_no_later_than_next_month(api, clock):
    clock("2026-12-25T12:00:00Z")
    for day in "2036-12-25", "2027-02-01":
        refused = api.post("/adjustments", json=FEE | {"booked_at": day})
        assert refused.status_code == 400 and "too far in the future. Book it in 2027-01 or earlier" in refused.text
    assert api.made("/adjustments", **FEE, booked_at="2027-01-31T23:59:59Z")["id"] == 1


def test_a_closed_month_takes_a_repeat_but_no_new_adjustment(ledger, api):
    dated = FEE | {"booked_at": "2026-03-31"}
    assert api.made("/adjustments", **dated)["booked_at"] == "2026-03-31T00:00:00.000Z"
    with ledger.transaction() as txn:
        txn.close_until(parse_time("2026-04-01", "end"))
    assert api.post("/adjustments", json=dated).status_code == 200
    refused = api.post("/adjustments", json=dated | {"id": "fee-2"})
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "period_closed")


def test_a_bad_adjustment_books_nothing(api):
    api.made("/customers", id="acme", name="Acme")
    faults = [{"amount": "0"}, {"amount": "1e3"}, {"amount": "0.0000000001"}, {"amount": 5}, {"reason": " "}]
    for fault in [*faults, {"category": "gift"}, {"key_id": api.key("acme").key_id}]:
        assert api.post("/adjustments", json=FEE | fault).status_code == 400, fault
    assert api.post("/adjustments", json=FEE | {"customer_id": "nobody"}).status_code == 404
    assert ids(api.get("/entries")) == []


def test_the_reason_for_a_true_up_of_cost_is_not_shown_to_the_customer(api):
    api.made("/adjustments", customer_id="default", amount="0", cost="3.17", reason="The provider billed 3.17 more")
    assert "3.17" in api.get("/entries").text
    reader = api.reader("default")
    shown = reader.get("/entries").text + reader.get("/exports/entries.csv").text
    assert "3.17" not in without_noise(shown)


def test_a_forgotten_end_user_leaves_the_figures(ledger, api):
    book(ledger, {"end_user": "team/ann@example.com"}, {"end_user": "bob", "amount": "2"})
    assert ids(api.get("/entries", params={"end_user": "team/ann@example.com"})) == [1]
    answers = [api.delete("/end-users/team%2Fann@example.com").json() for _ in range(2)]
    assert answers == [{"forgotten": True}, {"forgotten": False}]
    assert ids(api.get("/entries", params={"end_user": "team/ann@example.com"})) == []
    assert [entry["end_user"] for entry in api.get("/entries").json()["data"]] == [None, "bob"]
    rows = api.get("/usage?group_by=end_user").json()["data"]
    assert [(row["end_user"], row["amount"]) for row in rows] == [(None, "1.000000000"), ("bob", "2.000000000")]


@sqlite_only
def test_a_forgotten_name_leaves_the_sqlite_files(ledger, api):
    book(ledger, {"end_user": "ann@example.com"}, {"end_user": "bob@example.com"})
    api.delete("/end-users/ann@example.com").raise_for_status()
    # Another process reads them: closing a database's file here would drop this process's locks on it.
    stored = subprocess.run(["cat", *Path(ledger.config.data_dir).glob("metering.db*")], capture_output=True).stdout
    assert (b"ann@example.com" in stored, b"bob@example.com" in stored) == (False, True)
