from metering.core.times import format_time
from metering.receivables.suspension import suspension_of
from tests.support.databases import sqlite_only
from tests.support.debts import Collector
from tests.support.sockets import wait_for


def refusal(response):
    return None if response.is_success else (response.status_code, response.json()["error"]["code"])


def test_requests_stop_when_an_invoice_is_late_enough_and_go_on_once_it_is_paid(proxy, clock):
    api, office = proxy.api, Collector(proxy.ledger, payment_days=10, suspend_after_days=14)
    invoice, key = office.bill("2026-01", "100"), api.key("acme")
    day_ms = invoice.due_at_ms // 86_400_000 * 86_400_000 + 14 * 86_400_000
    proxy.ledger.db.refresh()

    def call():
        return proxy.call(key=key.secret, stream=False)

    clock(format_time(day_ms - 60_000))
    assert refusal(call()) is None
    clock(format_time(day_ms))
    assert refusal(call()) == (402, "payment_overdue")
    assert invoice.number in call().text
    assert refusal(proxy.http.get("/v1/models", headers=key.headers)) == (402, "payment_overdue")
    assert refusal(proxy.call(stream=False)) is None
    allowance = key.get("/allowance").json()
    assert (allowance["remaining"], allowance["suspension"]) == ("0.000000000", "payment_overdue")
    assert "until its customer pays" in api.made("/keys", name="new", customer_id="acme")["warnings"][0]
    assert api.reader("acme").get("/receivables").json()["data"][0]["days_overdue"] == 14
    wait_for(lambda: "payment_overdue" in key.get("/refusals").text)

    assert "still refused, until it pays 1.00 USD" in office.pay("99").warnings[0]
    assert 'The requests of "acme" are served again.' in office.pay("1", id="rest").notes
    wait_for(lambda: call().is_success)
    assert "refused at once" in office.reverse("rest").warnings[0]
    wait_for(lambda: refusal(call()) == (402, "payment_overdue"))
    api.patch("/customers/acme", json={"suspended": True})
    wait_for(lambda: refusal(call()) == (403, "customer_suspended"))
    api.patch("/customers/acme", json={"suspended": False, "suspend_after_days": None})
    wait_for(lambda: call().is_success)


@sqlite_only
def test_a_setting_that_stops_requests_at_once_is_confirmed_with_what_is_owed(ledger, api, clock):
    clock("2026-02-01T12:00:00Z")
    number = Collector(ledger, payment_days=0).bill("2026-01", "100").number
    clock("2026-02-04T00:00:00Z")

    def warnings(**change):
        return api.patch("/customers/acme?preview=true", json=change).json()["warnings"]

    assert warnings(suspend_after_days=4) == []
    assert warnings(suspend_after_days=3) == [
        'The requests of "acme" are refused at once, with every key, until it pays 100.00 USD. '
        f"Invoice {number} was due on 2026-02-01."
    ]
    assert "until you lift the suspension" in warnings(suspended=True)[0]


@sqlite_only
def test_a_negative_unapplied_suspends_and_an_untracked_invoice_does_not(ledger):
    office = Collector(ledger, payment_days=0, suspend_after_days=0)

    def is_suspended():
        with ledger.db.read() as connection:
            return suspension_of(connection, ledger.zone, "acme") is not None

    office.bill("2026-01", "100")
    assert is_suspended()
    office.forget_receivables()
    office.pay("5", id="p")
    office.pay("5", kind="refund")
    assert not is_suspended()
    office.reverse("p")
    assert is_suspended()
