"""Pushing through the API, and what it and the command line say beforehand."""

import sys

from tests.integrations.stripe.test_push import assert_sent_once
from tests.support.billing import Office
from tests.support.databases import sqlite_only
from tests.support.fake_stripe import KEY, FakeStripe
from tests.support.months import issue
from tests.support.sockets import serving


def message(response):
    return response.status_code, response.json()["error"]["message"]


@sqlite_only
def test_a_preview_gives_the_mode_and_the_figures_and_calls_nobody(office, fake, api, cli, monkeypatch):
    preview = api.post("/stripe/push?preview=true").json()
    assert preview == cli.json("stripe", "push", "--preview")
    assert "test mode" in preview["effects"][0]
    assert preview["effects"][1:3] == [
        "Sends 1 invoice, for 30.00 USD with tax: INV-000001 for acme.",
        "Sends 1 credit note, for -2.40 USD with tax: CN-000001 for acme.",
    ]
    note_month = api.get("/invoices/CN-000001").json()["period"]
    (warning,) = api.post("/stripe/push?preview=true", json={"period": note_month}).json()["warnings"]
    assert warning.endswith("Push the invoice's month first: CN-000001.")
    monkeypatch.setenv("STRIPE_API_KEY", KEY.replace("test", "live"))
    assert "live mode" in api.post("/stripe/push?preview=true").json()["effects"][0]
    refusal = "This push is meant for test mode, but STRIPE_API_KEY is a live key. Nothing was sent."
    assert message(api.post("/stripe/push", json={"mode": "test"})) == (409, refusal)
    assert refusal in cli("stripe", "push", "--mode", "test", code=1).err
    assert fake.calls == 0

    assert api.made("/stripe/push", mode="live")["sent"] == 2
    assert_sent_once(fake)
    assert api.post("/stripe/push?preview=true").json()["effects"] == []


def test_a_failure_is_reported_and_listed_until_it_is_mended(ledger, fake, api):
    office = Office(ledger)
    office.customer("beta", email="ap@example.org")
    office.spend("2025-11-03", "1")
    office.spend("2025-11-03", "2", customer_id="beta")
    assert message(api.post("/stripe/push", json={"period": "2025-11"}))[0] == 409
    issue(ledger, "2025-11")
    (warning,) = api.post("/stripe/push?preview=true").json()["warnings"]
    assert warning.endswith("no email address. Add one for acme.")
    report = api.made("/stripe/push", period="2025-11")
    assert (report["sent"], report["failed"], report["warnings"]) == (1, 1, [warning, "Not sent: INV-000001."])

    def listed(**params):
        return api.reader().get("/stripe/documents", params=params).json()

    (failed,) = listed(search="FAILED")["data"]
    assert (failed["number"], failed["problem"]) == ("INV-000001", "Stripe refused it: The customer has no email.")
    rest = listed(cursor=listed(limit=1)["next_cursor"])
    assert ([each["result"] for each in rest["data"]], rest["next_cursor"]) == (["already sent"], None)
    assert listed(search="failed", mode="live")["data"] == []
    api.patch("/customers/acme", json={"email": "ap@example.com"})
    assert api.made("/stripe/push")["sent"] == 1
    assert listed(search="failed")["data"] == []


@sqlite_only
def test_a_push_that_is_cut_short_says_how_far_it_came(office, fake, api, cli):
    fake.faults = lambda _, __, path: "away" if "credit_notes" in path else None
    status, text = message(api.post("/stripe/push"))
    assert (status, text.endswith("Sent before that: 1.")) == (503, True)
    assert [row["result"] for row in cli.json("stripe", "push", code=1)] == ["already sent"]


@sqlite_only
def test_only_the_environment_or_a_flag_chooses_where_the_key_goes(office, fake, api, cli):
    other = FakeStripe()
    with serving(other) as url:
        link = {"customer_id": "acme", "stripe_id": "cus_1"}
        for path, body in [("/stripe/push", {}), ("/stripe/link", link)]:
            assert api.post(path, json=body | {"base_url": url}).status_code == 400
            assert api.post(path, json=body, params={"base_url": url}).status_code == 400
        assert api.post("/stripe/link", json=link | {"stripe_id": url}).status_code == 400
        assert fake.calls == other.calls == 0
        cli("stripe", "push", "--base-url", url)
    assert_sent_once(other)
    assert fake.calls == 0


@sqlite_only
def test_a_missing_key_and_a_missing_extra_are_both_named(office, fake, api, cli, monkeypatch):
    monkeypatch.delenv("STRIPE_API_KEY")
    monkeypatch.setitem(sys.modules, "stripe", None)
    for path in ("/stripe/push", "/stripe/push?preview=true"):
        status, text = message(api.post(path))
        assert (status, "Install the stripe extra" in text, "Set STRIPE_API_KEY" in text) == (400, True, True)
    assert len(cli.json("stripe", "push", "--dry-run")) == 2
