from concurrent.futures import ThreadPoolExecutor

import pytest

from metering.billing.closing import close_period
from metering.core.errors import Conflict
from metering.core.times import format_time, month_bounds
from metering.receivables.overdue import announce_overdue
from metering.receivables.store import cash_movements, write_off_changes
from tests.support.databases import sqlite_only
from tests.support.debts import Collector


@pytest.fixture
def ledger(new_ledger, clock):
    clock("2026-03-01T20:00:00Z")
    return new_ledger(timezone="America/Los_Angeles")


@pytest.fixture
def office(ledger):
    return Collector(ledger, tax_percent="20", payment_days=10)


def aging(api):
    (row,) = api.get("/receivables/aging?customer_id=acme").json()["data"]
    buckets = "current", "days_1_30", "days_31_60", "days_61_90", "over_90", "unapplied"
    return {name: row[name] for name in buckets if row[name] != "0.00"}


def test_an_invoice_goes_from_open_to_paid_and_back_and_each_step_happens_once(office, api):
    api.made("/webhooks", url=api.url)
    number = office.bill("2026-01", "100").number
    body = {"id": "p", "customer_id": "acme", "amount": "150", "received_on": "2026-02-27", "invoice": number}
    assert api.post("/payments?preview=true", json=body).json()["effects"] == [
        'Records a payment of 150.00 USD from "acme" on 2026-02-27.',
        f"{number} is paid in full.",
        "That leaves 30.00 USD unapplied, which pays the next invoice.",
    ]
    assert office.due() == [("open", "120.00")]
    statuses = [api.post("/payments", json=body | more).status_code for more in ({}, {}, {"amount": "151"})]
    assert statuses == [201, 200, 409]
    assert (office.due(), aging(api)) == ([("paid", "0.00")], {"unapplied": "30.00"})

    refund = {"customer_id": "acme", "kind": "refund"}
    assert api.post("/payments", json=refund | {"amount": "30.01"}).json()["error"]["code"] == "refund_too_large"
    api.made("/payments", amount="30", **refund)
    first, again = (api.made("/payments/p/reverse", reason=reason) for reason in ("Chargeback", "Again"))
    assert (again["reversed_at"], again["reversal_reason"]) == (first["reversed_at"], "Chargeback")
    assert aging(api) == {"current": "120.00", "unapplied": "-30.00"}

    for _ in range(2):
        assert api.made(f"/invoices/{number}/write-off", reason="Insolvent")["written_off"] == "120.00"
    assert (office.due(), aging(api)) == ([("written_off", "0.00")], {"unapplied": "-30.00"})
    api.made("/payments", **body | {"id": "q"})
    assert (office.due(), aging(api)) == ([("paid", "0.00")], {})
    assert api.post(f"/invoices/{number}/write-off", json={"reason": "Late"}).status_code == 409
    assert [each["kind"] for each in api.get("/payments").json()["data"]] == ["payment", "refund", "payment"]
    assert sorted(each["id"] for each in office.announced("payment.received")) == ["p", "q"]
    assert [each["number"] for each in office.announced("invoice.paid")] == [number] * 2
    assert office.differences() == []


def test_days_overdue_and_aging_follow_the_ledgers_calendar(office, api, clock):
    api.made("/webhooks", url=api.url)
    office.bill("2026-01", "100")  # It is due on 11 March, at noon in Los Angeles.
    for moment, days, bucket in [
        ("2026-03-11T23:59:00-07:00", 0, "current"),
        ("2026-03-12T00:00:00-07:00", 1, "days_1_30"),
        ("2026-04-10T23:59:00-07:00", 30, "days_1_30"),
        ("2026-04-11T00:00:00-07:00", 31, "days_31_60"),
        ("2026-05-10T23:59:00-07:00", 60, "days_31_60"),
        ("2026-05-11T00:00:00-07:00", 61, "days_61_90"),
        ("2026-06-09T23:59:00-07:00", 90, "days_61_90"),
        ("2026-06-10T00:00:00-07:00", 91, "over_90"),
    ]:
        clock(moment)
        announce_overdue(office.ledger)
        status, other = ("overdue", "open") if days else ("open", "overdue")
        (row,) = api.get(f"/receivables?status={status}").json()["data"]
        assert (row["status"], row["days_overdue"], aging(api)) == (status, days, {bucket: "120.00"})
        assert api.get(f"/receivables?status={other}").json()["data"] == []
        assert [each["days_overdue"] for each in office.announced("invoice.overdue")] == [1] * bool(days)


@sqlite_only
def test_a_payment_that_makes_no_sense_is_refused_with_its_cause(office, api):
    invoice = office.bill("2026-01", "100")
    note = office.note(invoice, "10")
    office.customer("globex")
    for fields, status, cause in [
        ({"amount": "0"}, 400, "above zero"),
        ({"amount": "1.005"}, 400, "2 decimal places"),
        ({"received_on": "2026-03-02"}, 400, "today, which is 2026-03-01 in America/Los_Angeles"),
        ({"received_on": "03/01/2026"}, 400, "not a date"),
        ({"id": "a/b"}, 400, "id cannot"),
        ({"reference": "a\0"}, 400, "reference"),
        ({"customer_id": "nobody"}, 404, "no customer"),
        ({"invoice": "INV-9"}, 404, "no invoice"),
        ({"invoice": note.number}, 409, f"Name its invoice, {invoice.number}"),
        ({"invoice": invoice.number, "customer_id": "globex"}, 409, 'belongs to "acme"'),
        ({"kind": "refund"}, 409, "At most 0.00 USD"),
    ]:
        response = api.post("/payments", json={"customer_id": "acme", "amount": "5"} | fields)
        assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True), response.text
    assert (api.get("/payments").json()["data"], office.due()) == ([], [("open", "108.00")])


@sqlite_only
def test_an_earlier_invoice_is_untracked_until_a_payment_names_it(office, api):
    old = office.bill("2026-01", "100")
    office.note(old, "10")
    office.forget_receivables()
    office.note(old, "5")
    office.pay("7")
    assert (office.due(), aging(api)) == ([("untracked", None)], {"unapplied": "7.00"})
    assert api.post(f"/invoices/{old.number}/write-off", json={"reason": "Old"}).status_code == 409
    assert "was untracked" in office.pay("50", old).warnings[0]
    assert office.due() == [("open", "45.00")]  # 120 - 12 - 6 - 50 - 7
    assert office.differences() == []


@sqlite_only
def test_money_is_booked_when_it_moved_or_on_the_first_open_day(office, api, clock):
    invoice, zone = office.bill("2026-01", "100"), office.ledger.zone
    office.pay("1", id="late", received_on="2026-01-20")
    office.pay("2", id="in time", received_on="2026-02-20")
    api.made(f"/invoices/{invoice.number}/write-off", reason="Insolvent")
    office.pay("4", invoice, id="recovered", received_on="2026-02-25")
    close_period(office.ledger, "2026-02")
    office.reverse("recovered")

    def booked(month):
        with office.ledger.db.read() as connection:
            cash = cash_movements(connection, *month_bounds(month, zone))
            losses = write_off_changes(connection, *month_bounds(month, zone))
        days = [(format_time(each.booked_at_ms)[5:10], each.nanos / 1e9) for each in cash]
        return days, [each.amount_nanos / 1e9 for each in losses]

    assert booked("2026-01") == ([], [])
    assert booked("2026-02") == ([("02-01", 1), ("02-20", 2), ("02-25", 4)], [])
    assert booked("2026-03") == ([("03-01", -4)], [117, -4, 4])


@sqlite_only
def test_a_credit_invoices_lot_follows_its_payment_by_every_path(office, api):
    def sell(id):
        return api.made("/customers/acme/credit-invoices", id=id, amount="100")["number"]

    office.pay("120", id="ahead")
    number = sell("first")
    assert office.available() == 100
    assert "cannot be used" in " ".join(office.reverse("ahead").notes)
    assert office.available() == 0
    office.pay("108", id="most")
    assert office.available() == 0
    api.made(f"/invoices/{number}/credit-notes", amount="10", reason="Less")
    assert office.available() == 90
    office.reverse("most")
    api.made(f"/invoices/{number}/write-off", reason="Insolvent")
    api.made("/payments", customer_id="acme", amount="100", invoice=number)
    assert (office.available(), office.due()) == (0, [("written_off", "0.00")])
    api.made("/payments", customer_id="acme", amount="8", invoice=number)
    assert (office.available(), office.differences()) == (90, [])


def test_racing_refunds_and_repeats_give_back_no_more_than_is_unapplied(office):
    def refund(id):
        try:
            return office.pay("4", kind="refund", id=id).is_replay
        except Conflict:
            return None

    office.pay("10")
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(refund, "aabbcc"))
    assert [outcomes.count(each) for each in (False, True, None)] == [2, 2, 2]
    assert office.differences() == []


@sqlite_only
@pytest.mark.parametrize(
    ("table", "change", "found"),
    [
        ("receivables", "UPDATE {} SET due_nanos = 1", "is shown as written_off with 0.000000001 due"),
        ("debtors", "UPDATE {} SET unapplied_nanos = 1", "has unapplied"),
        ("write_offs", "DELETE FROM {}", "write-offs that are booked"),
        ("receivable_events", "UPDATE {} SET due_at_ms = 1", "another total, customer or due date"),
        ("receivable_events", "DELETE FROM {} WHERE number = 'INV-000002'", "issued without being tracked"),
    ],
)
def test_verify_finds_a_changed_figure(office, api, table, change, found):
    api.made(f"/invoices/{office.bill('2026-01', '100').number}/write-off", reason="Insolvent")
    office.bill("2026-02", "5")
    office.tamper(table, change.format(table))
    assert found in " ".join(office.differences())


@sqlite_only
def test_the_commands_record_list_and_undo(office, cli):
    number = office.bill("2026-01", "100").number
    assert f"70.00 USD is still due on {number}" in cli("payments", "add", "acme", "--amount", "50", "--id", "p").out
    assert cli.json("receivables", "aging", "--customer", "acme")[0]["current"] == "70.00"
    cli("payments", "reverse", "p", "--reason", "Mistake")
    assert cli.json("payments", "list")[0]["reversal_reason"] == "Mistake"
    cli("invoices", "write-off", number, "--reason", "Insolvent")
    assert cli.json("receivables", "list", "--status", "written_off")[0]["written_off"] == "120.00"
    for typed, stored in ("0", 0), ("14", 14), ("", None):
        assert cli.json("customers", "update", "acme", "--suspend-after-days", typed)["suspend_after_days"] == stored
