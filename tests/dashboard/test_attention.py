"""What the overview points out besides usage, and what clears it."""

from metering.core.times import now_ms
from metering.webhooks.deliveries import Attempt, get_delivery
from metering.webhooks.dispatcher import record
from tests.support.billing import Office
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def test_a_backdated_price_needs_attention_until_the_month_is_priced_again(clock, ledger, api, site):
    clock("2025-11-20T09:00:00Z")
    office, admin, page = Office(ledger), site(api.secret), "/periods/2025-11"
    office.spend("2025-11-10", "20", times=2)
    assert "All is well." in admin.words() and "Price again" not in admin.words(page)
    office.price("m", "2025-11-01", input="0.2")
    for words in admin.words(), admin.words(page):
        assert "2 requests differ from the price book" in words and "$36.00 in revenue" in words
    assert "Price again" in admin.words(page)
    assert "Corrected 2 requests" in admin.done(page, "rerate")
    assert "All is well." in admin.words() and "differ from" not in admin.words(page)


def test_a_failing_webhook_needs_an_admins_attention_until_a_delivery_succeeds(ledger, api, admin, site):
    Office(ledger).spend("2025-11-10", "1")
    id = api.made("/webhooks", url="http://127.0.0.1/never-called?token=hidden")["id"]

    def answered(*statuses):
        number = api.made(f"/webhooks/{id}/test")["id"]
        with ledger.db.read() as connection:
            delivery = get_delivery(connection, id, number)
        for status in statuses:
            record(ledger.db, delivery, Attempt(now_ms(), 1, status))
        return admin.words()

    assert "failing" not in answered(500, 500)
    words = answered(500)
    assert "Webhook deliveries to 127.0.0.1 are failing The last 3 attempts failed" in words
    assert "HTTP 500" in words and "hidden" not in words
    assert f"/dashboard/webhooks/{id}" in admin.links_of(admin.page())
    assert "failing" not in site(api.reader().secret).words()
    assert "failing" not in answered(200)
    assert "failing" in answered(500, 500, 500)
    api.patch(f"/webhooks/{id}", json={"enabled": False})
    assert "127.0.0.1" not in admin.words()
    api.patch(f"/webhooks/{id}", json={"enabled": True})
    assert "The webhook at 127.0.0.1 gets no events" in answered(410)
