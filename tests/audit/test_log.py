import csv
import io
import json
from itertools import pairwise

import pytest
import sqlalchemy as sa

from metering.accounts.customers import Customer, CustomerChange, create_customer
from metering.audit.redaction import redacted
from metering.core.errors import Invalid
from metering.operations.customers import update_customer
from metering.operations.runner import Operation
from metering.verify.audit import audit_ids
from tests.support.business import MONTH, seed
from tests.support.changes import run, write
from tests.support.databases import sqlite_only
from tests.support.limits import at_once
from tests.support.mail_server import EMAIL, URL_ENV, mail_server


def rows(api, **filters):
    answer = api.get("/audit", params={"limit": 1000, **filters})
    assert answer.is_success, answer.text
    return answer.json()["data"]


def actions(api, **filters):
    return [row["action"] for row in rows(api, **filters)]


def test_a_row_says_who_changed_what_from_what(api):
    token = api.made("/tokens", name="Finance", role="admin")
    api.using(token["secret"]).patch("/customers/default", json={"payment_days": 14})
    (row,) = rows(api, actor="Finance")
    assert rows(api, actor=token["id"]) == [row] == [api.get("/audit/2").json()]
    assert (row["action"], row["object_id"], row["via"]) == ("customers.update", "default", "api")
    assert row["after"] == row["before"] | {"payment_days": 14} and row["before"]["payment_days"] == 30
    assert row["parameters"] == {"id": "default", "payment_days": 14}


@pytest.mark.parametrize("table", ["audit_log", "audit_results", "audit_objects"])
def test_the_database_refuses_to_change_a_row(api, table):
    api.made("/customers", id="acme")
    column = "after" if table == "audit_results" else "object_id"
    statements = [f"UPDATE {table} SET \"{column}\" = '{{}}'", f"DELETE FROM {table}"]
    statements.append(
        f"REPLACE INTO {table} SELECT * FROM {table}" if api.ledger.db.is_sqlite else f"TRUNCATE {table} CASCADE"
    )
    for statement in statements:
        with pytest.raises(sa.exc.DBAPIError, match="append-only"), api.ledger.db.write() as connection:
            connection.exec_driver_sql(statement)


@sqlite_only
def test_verify_finds_a_row_that_was_removed(api):
    for id in "abc":
        api.made("/customers", id=id)
    with api.ledger.db.write() as connection:
        assert list(audit_ids(api.ledger, connection)) == []
        for table, column in ("audit_objects", "audit_id"), ("audit_results", "audit_id"), ("audit_log", "id"):
            connection.exec_driver_sql(f"DROP TRIGGER {table}_refuse_delete")
            connection.exec_driver_sql(f"DELETE FROM {table} WHERE {column} = 2")
        assert list(audit_ids(api.ledger, connection)) == ["The audit log ends at row 3, but has 2 rows."]


def test_changes_that_race_form_one_chain(api):
    at_once(8, lambda n: run(api.ledger, update_customer, "default", CustomerChange(payment_days=n)))
    found = rows(api)
    assert [row["id"] for row in found] == list(range(1, 9))
    assert all(earlier["after"] == later["before"] for earlier, later in pairwise(found))


def test_work_that_is_cut_short_between_batches_has_its_row(api):
    def create_in_batches(context, first: str, second: str) -> dict:
        for id in (first, second):
            write(context.ledger.db, create_customer, Customer(id=id))
        return {"created": 2}

    operation = Operation(create_in_batches, "customers create-two")
    for ids in ("a/b", "a"), ("a", "a/b"):
        with pytest.raises(Invalid):
            run(api.ledger, operation, *ids)
    run(api.ledger, operation, "b", "c")
    assert [(row["object_id"], row["finished"], row["after"]) for row in rows(api)] == [
        ("a", False, None),
        ("b", True, {"created": 2}),
    ]


@sqlite_only
def test_what_changes_nothing_has_no_row(new_ledger, api_for, monkeypatch):
    api = api_for(new_ledger(email=EMAIL))
    acme = seed(api)["acme"]
    api.made("/prices", model="*", input="1", output="1", effective_from="2025-01-03")
    before = rows(api)
    api.patch("/customers/acme", json={"tax_percent": "19"})
    api.patch("/customers/acme?preview=true", json={"prepaid": True})
    assert api.made("/rerate", dry_run=True)["entries"]
    with mail_server() as mailbox:
        monkeypatch.setenv(URL_ENV, mailbox.url)
        assert "no email address" in api.post(f"/invoices/{acme.invoice}/send").text
    assert rows(api) == before


def test_an_objects_history_has_what_belongs_to_it(api):
    acme = seed(api)["acme"]
    of_invoice = ["invoices.issue", "invoices.credit", "payments.add"]
    assert actions(api, history_of=f"invoice:{acme.invoice}") == of_invoice
    assert actions(api, history_of=f"key:{acme.key}") == ["keys.create", "budgets.create"]
    assert actions(api, history_of=f"period:{MONTH}")[:2] == ["periods.close", "invoices.issue"]
    assert actions(api, object_id="acme") == ["customers.create"]
    assert actions(api, history_of="customer:acme") == [
        *("customers.create", "keys.create", "budgets.create", "credits.add", "subscriptions.create"),
        *("adjustments.create", *of_invoice),
    ]


@sqlite_only
def test_the_log_is_filtered_paged_and_exported(api, cli, clock, tmp_path):
    for day, id in enumerate(["=1+1", "b", "c"], 1):
        clock(f"2026-03-0{day}T12:00:00Z")
        cli("customers", "create", id) if id == "c" else api.made("/customers", id=id)
    assert [row["object_id"] for row in rows(api, **{"from": "2026-03-02", "to": "2026-03-03"})] == ["b"]
    assert [row["object_id"] for row in rows(api, via="cli", action="customers.create")] == ["c"]
    first = api.get("/audit?order=desc&limit=2").json()
    assert [row["id"] for row in first["data"] + rows(api, order="desc", cursor=first["next_cursor"])] == [3, 2, 1]
    assert cli.json("audit", "list", "--last", "2") == rows(api)[1:]
    assert list(map(json.loads, api.get("/exports/audit.jsonl").text.splitlines())) == rows(api)
    cli("export", "audit.csv", "--to", "2026-03-02", "--output", tmp_path / "audit.csv")
    text = api.get("/exports/audit.csv?to=2026-03-02").text
    (line,) = csv.DictReader(io.StringIO(text))
    assert (line["object_id"], json.loads(line["after"])["id"]) == ("'=1+1", "=1+1")
    assert (tmp_path / "audit.csv").read_bytes() == text.encode()
    for query in ("from=soon", "history_of=acme", "from=2026-02-01&to=2026-01-01", "actor=", "object_type=prices"):
        assert api.get(f"/exports/audit.csv?{query}").status_code == 400
    assert "Did you mean prices.add?" in cli("audit", "list", "--action", "price.add", code=1).err
    assert "Did you mean customer?" in api.get("/audit?history_of=customers:b").text
    assert len(rows(api, actor="TESTS")) == 2


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        ({"secret": "s", "list": [{"secret": "s", "end_user": "e"}]}, {"list": [{"end_user": "(hidden)"}]}),
        ({"end_user": ["e"]}, {"end_user": "(hidden)"}),
        ({"end_user": "*"}, {"end_user": "*"}),
        ({"url": "HTTPS://me:p@ss@example.com:8/t0ken?a=b"}, {"url": "HTTPS://example.com:8/(hidden)"}),
        ({"url": "https://example.com?t0ken"}, {"url": "https://example.com/(hidden)"}),
        ({"source": "https://example.com/"}, {"source": "https://example.com"}),
        (list(range(302)), [*range(300), "and 2 more"]),
    ],
)
def test_what_is_secret_personal_or_long_is_taken_out(value, kept):
    assert redacted(value) == kept
