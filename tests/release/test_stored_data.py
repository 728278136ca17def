"""A ledger and a journal that the release wrote are migrated and recovered, and give the release's answers."""

import csv
import io
import json
from collections import Counter
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from standardwebhooks import Webhook

from tests.release import questions
from tests.release.installation import PINNED, Installation, bearer
from tests.release.questions import pinned
from tests.support.sockets import wait_for

SECRETS = pinned("secrets.json")


@pytest.fixture
def site(request, database, upstream, tmp_path):
    url = request.getfixturevalue("postgres").create_database() if database == "postgresql" else None
    with Installation(tmp_path, upstream, url).restore().serving(SECRETS["admin"]) as site:
        questions.wait_for_recovery(site)
        yield site


def differences(released, present, where=""):
    """An object may have gained fields. Anything else must be as it was, in type too."""
    if isinstance(released, dict) and isinstance(present, dict) and not where.endswith((".tags", ".details")):
        for name, value in released.items():
            if name in present:
                yield from differences(value, present[name], f"{where}.{name}")
            else:
                yield f"{where}.{name} is gone"
    elif isinstance(released, list) and isinstance(present, list) and len(released) == len(present):
        for index, pair in enumerate(zip(released, present, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif type(released) is not type(present) or released != present:
        yield f"{where} was {released!r}, and is {present!r}"


def check(question, site):
    assert list(differences(pinned(f"answers/{question.__name__}.json"), question(site))) == []


def rows_of(table, columns):
    names, *rows = table
    return Counter(json.dumps([row[names.index(name)] for name in columns], sort_keys=True) for row in rows)


def test_the_ledger_reads_as_it_did(site, database):
    check(questions.read_ledger, site)
    check(questions.read_with_each_secret, site)
    for name, content in questions.read_exports(site).items():
        assert content == (PINNED / "exports" / name).read_bytes(), name
    views = questions.read_views(site)
    for name, released in pinned(f"answers/views_on_{database}.json").items():
        assert rows_of(views[name], released[0]) == rows_of(released, released[0]), name
    check_accounting_journal(site)
    assert {each["status"] for each in site.api("GET", "/receivables")["data"]} == {"untracked"}
    site.run("verify")


def check_accounting_journal(site):
    """Each of the release's documents of the closed month is posted with its total."""
    text = site.http.get(f"/api/v1/exports/journal.csv?period={questions.CLOSED}").raise_for_status().text
    posted = {
        row["reference"]: Decimal(row["debit"] or 0) - Decimal(row["credit"] or 0)
        for row in csv.DictReader(io.StringIO(text))
        if row["account"] == "receivable"
    }
    documents = site.api("GET", f"/invoices?period={questions.CLOSED}")["data"]
    assert posted and posted == {each["number"]: total for each in documents if (total := Decimal(each["total"]))}


def test_business_goes_on_from_where_the_release_left_it(site, upstream):
    check(questions.repeat_writes, site)
    check(questions.end_open_month, site)

    body = {"model": "m", "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
    for key, amount in (("search", "0.003240000"), ("agent", "0.004500000")):
        answer = site.http.post("/v1/chat/completions", json=body, headers=bearer(SECRETS[key]))
        assert (answer.status_code, answer.headers.get("X-Metering-Amount")) == (200, amount)

    upstream.answers(b"{}")
    (webhook,) = site.api("GET", "/webhooks")["data"]
    site.api("PATCH", f"/webhooks/{webhook['id']}", url=f"{upstream.url}/hook", enabled=True)
    site.api("POST", f"/webhooks/{webhook['id']}/test")
    # Deliveries that the release left pending may come too.
    (delivery,) = wait_for(lambda: [call for call in upstream.calls if b"webhook.test" in call.body])
    assert Webhook(SECRETS["webhook"]).verify(delivery.body, delivery.headers)["type"] == "webhook.test"
    site.run("verify")


def test_only_months_closed_after_the_upgrade_have_the_later_columns(site):
    def columns(month):
        def get(name):
            return site.http.get(f"/api/v1/exports/{name}?period={month}").raise_for_status().content

        headers = (get(name).splitlines()[0].decode().split(",") for name in ("entries.csv", "focus.csv"))
        first = json.loads(get("entries.jsonl").splitlines()[0])
        return [*headers, list(first), pq.read_schema(io.BytesIO(get("entries.parquet"))).names]

    questions.end_open_month(site)
    entry, focus = ["units", "region", "parent_request_id", "unread", "batch_id"], ["RegionId", "RegionName"]
    added = zip(columns(questions.CLOSED), (entry, focus, entry, entry), strict=True)
    assert columns(questions.OPEN) == [released + later for released, later in added]
