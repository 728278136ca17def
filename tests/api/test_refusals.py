"""The report of refusals, in the API and on the command line."""

import pytest

from metering.core.times import parse_time
from metering.ledger.refusals import Refused, add_batch
from tests.support.databases import sqlite_only

NINE, TEN = "2026-11-30T09:00:00.000Z", "2026-11-30T10:00:00.000Z"


@pytest.fixture
def keys(api, ledger):
    """Two of acme's and one of the default customer's. Each row has a count of its own, from 1 to 5."""
    api.made("/customers", id="acme")
    keys = [api.key("acme"), api.key("acme"), api.key()]
    rows = [
        (NINE, Refused("", 401, "invalid_api_key", None)),
        (NINE, Refused(keys[0].key_id, 402, "budget_exhausted", "acme")),
        (NINE, Refused(keys[0].key_id, 403, "model_not_allowed", "acme")),
        (TEN, Refused(keys[1].key_id, 402, "budget_exhausted", "acme")),
        (TEN, Refused(keys[2].key_id, 402, "budget_exhausted", "default")),
    ]
    with ledger.db.write() as connection:
        add_batch(connection, "worker", 1, {(parse_time(hour, ""), one): n for n, (hour, one) in enumerate(rows, 1)})
    return keys


def counts(client, **query):
    return sorted(row["count"] for row in client.get("/refusals", params=query).json()["data"])


def test_rows_are_filtered_and_paged(api, keys, cli):
    every = api.get("/refusals").json()["data"]
    unknown = {"hour": NINE, "key_id": None, "customer_id": None, "status": 401, "code": "invalid_api_key", "count": 1}
    assert every[0] == unknown and len(every) == 5 and cli.json("refusals") == every
    assert counts(api, to=TEN) == [1, 2, 3]
    assert counts(api, **{"from": "2026-11-30T10:59:00Z"}) == [4, 5]
    assert counts(api, customer_id="acme") == [2, 3, 4] and counts(api, key_id=keys[0].key_id) == [2, 3]
    assert [row["count"] for row in cli.json("refusals", "--customer", "acme", "--from", TEN)] == [4]

    paged, cursor = [], {}
    for _ in every:
        page = api.get("/refusals", params={"limit": 1, **cursor}).json()
        paged, cursor = paged + page["data"], {"cursor": page["next_cursor"]}
    assert (paged, cursor) == (every, {"cursor": None})
    assert cli.json("refusals", "--cursor", cli("refusals", "--limit", 2).out.split()[-1]) == every[2:]


@sqlite_only
def test_a_customer_sees_only_its_own_and_never_the_unknown_keys(api, keys):
    bound = api.reader("acme")
    assert (counts(api.reader()), counts(bound), counts(keys[0])) == ([1, 2, 3, 4, 5], [2, 3, 4], [2, 3])
    assert bound.get("/refusals", params={"key_id": keys[2].key_id}).status_code == 404
    assert bound.get("/refusals?customer_id=default").status_code == 403
    assert keys[0].get("/refusals", params={"key_id": keys[1].key_id}).status_code == 403


@sqlite_only
def test_bad_input_is_named(api):
    for query, cause in [
        ("cursor=7", "cursor is not"),
        ("from=soon", "from:"),
        ("from=2026-02-01&to=2026-01-01", "Swap them"),
        ("key_id=", "key_id is empty"),
    ]:
        response = api.get(f"/refusals?{query}")
        assert response.status_code == 400 and cause in response.json()["error"]["message"]
