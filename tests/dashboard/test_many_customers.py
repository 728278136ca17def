"""Lists that the database pages and searches, and names that it looks up."""

import sys

from benchmarks.customer_base import add_accounts, customer_id, key_id
from metering.dashboard.stored_rows import FOLDED_LETTERS
from tests.support.databases import sqlite_only


def first_column(admin, path):
    rows = admin.parsed(admin.page(path)).xpath("(//table)[1]/tbody/tr/td[1]")
    return [row.text_content().strip() for row in rows]


def test_a_search_knows_the_case_of_every_letter_and_takes_wildcards_as_text(api, admin):
    for id, name in {"a": "Große ÄPFEL", "b": "100% Cotton", "c": "100 Cotton"}.items():
        api.made("/customers", id=id, name=name)
    api.made("/keys", name="app", customer_id="a", tags={"team": "search"})
    api.made("/keys", name="other", customer_id="b")
    assert first_column(admin, "/customers?customers_search=GROSSE+äpfel") == ["Große ÄPFEL"]
    assert first_column(admin, "/customers?customers_search=0%25") == ["100% Cotton"]
    assert first_column(admin, "/customers?customers_search=%00") == []
    assert first_column(admin, "/keys?keys_search=team%3Dsearch+Äpfel+active") == ["app"]
    assert admin.page("/keys/%00").status_code == 404


def test_keys_and_budgets_are_found_by_their_own_fields_and_by_their_owners(api, admin):
    api.made("/customers", id="weiß", name="White Ltd")
    key = api.made("/keys", name="Maße", customer_id="weiß")
    api.made("/keys", name="other")
    api.made("/budgets", key_id=key["id"], name="of key", limit="5", period="week", tag="team:x")
    api.made("/budgets", customer_id="weiß", name="of customer", limit="5", period="month")
    for words in ("WEISS", "white", "masse", key["id"]):
        assert first_column(admin, f"/keys?keys_search={words}") == ["Maße"]
    for words in ("masse", "weekly", "team:x", key["id"]):
        assert first_column(admin, f"/budgets?budgets_search={words}") == ["of key"]
    assert first_column(admin, "/budgets?budgets_search=weiss+white+hard") == ["of customer"]


def test_a_search_knows_every_ascii_letter_that_another_folds_into():
    folded = "".join(map(chr, range(128, sys.maxunicode + 1))).casefold()
    assert set(folded.encode("ascii", "ignore").decode()) == set(FOLDED_LETTERS)


def test_namesakes_are_told_apart_though_they_are_not_on_the_page(api, admin):
    for id in ("a", "b"):
        api.made("/customers", id=id, name="Acme")
    key, _ = (api.made("/keys", name="app", customer_id=id) for id in ("a", "b"))
    budget = api.made("/budgets", key_id=key["id"], limit="5", period="month")
    assert "On the key app (Acme (a))" in admin.words(f"/budgets/{budget['id']}")


@sqlite_only
def test_long_lists_are_paged_and_a_typed_choice_survives_its_own_form(ledger, admin):
    add_accounts(ledger, 201)
    assert len(first_column(admin, "/customers?customers_page=3")) == 2
    assert len(admin.table("/keys", "keys")) == 804
    page = admin.page(f"/usage?key_id={key_id(7)}")
    assert admin.value_of(page, "key_id_typed") == "Key 7 (Customer 7)"
    assert key_id(7) in str(admin.page("/usage?key_id_typed=Key 7 (Customer 7)").url)
    assert admin.value_of(admin.page(f"/budgets?new_for=customer_id:{customer_id(7)}"), "owner_typed") == "Customer 7"
    assert "FOCUS 1." not in admin.words("/exports/2025-01")
    assert "FOCUS 1." in admin.words("/exports/2025-01?files=FOCUS")
