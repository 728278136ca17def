"""What the API shows of plans, credit invoices and months, and to whom."""

import pytest

from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def listed(client, path, field):
    return [each[field] for each in client.get(path).json()["data"]]


def test_a_customer_sees_only_the_plans_that_it_has_held(api, clock):
    clock("2026-11-18T12:00:00Z")
    for plan_id, starts_on in ("past", "2025-01-01"), ("mistake", None), ("present", None), ("coming", "2999-01-01"):
        api.made("/plans", id=plan_id)
        api.made("/customers/default/subscriptions", plan_id=plan_id, starts_on=starts_on)
    own = api.reader("default")
    assert listed(own, "/plans", "id") == ["past", "present"]
    assert [own.get(f"/plans/{name}").status_code for name in ("past", "mistake", "coming")] == [200, 404, 404]
    assert listed(own, "/customers/default/subscriptions", "plan_id") == ["past", "present", "coming"]
    assert listed(api, "/customers/default/subscriptions", "status") == ["past", "replaced", "current", "scheduled"]


def test_the_list_of_invoices_has_the_whole_series_unless_a_kind_is_asked_for(api):
    number = api.made("/customers/default/credit-invoices", amount="100")["number"]
    api.made(f"/invoices/{number}/credit-notes", amount="1", reason="Less")
    assert listed(api, "/invoices", "kind") == ["credit_purchase"]
    assert listed(api, "/invoices?kind=invoice", "kind") == []


@pytest.mark.parametrize("cash", ["payment", "purchase"])
def test_a_month_with_nothing_but_cash_is_listed_so_that_its_journal_is_not_missed(api, clock, cash):
    clock("2025-12-03")
    if cash == "payment":
        payment = api.made("/payments", customer_id="default", amount="1", received_on="2025-01-20")
        assert "Check the year" in payment["warnings"][0]
    else:
        api.made("/customers/default/credits", kind="purchase", amount="1", booked_at="2025-01-20")
    assert "2025-01" in listed(api, "/periods", "period")
