from tests.support.business import MONTH, seed
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def test_each_objects_page_shows_its_own_history_to_an_admin_alone(api, admin, site):
    acme = seed(api)["acme"]
    latest = {
        "/customers/acme": "payments.add",
        f"/keys/{acme.key}": "budgets.create",
        f"/budgets/{acme.budget}": "budgets.create",
        "/plans/acme-plan": "subscriptions.create",
        f"/invoices/{acme.invoice}": "payments.add",
        f"/payments/{acme.payment}": "payments.add",
        f"/periods/{MONTH}": "invoices.issue",
        "/prices": "prices.add",
    }
    reader = site(api.reader().secret)
    for page, action in latest.items():
        history = admin.table(page, "changes")
        assert history[0]["Action"] == action and "globex" not in str(history) * ("period" not in page), page
        assert "Changes: last by tests" in admin.words(page)
        assert "/dashboard/audit" not in reader.page(page).text
        assert reader.page(f"{page}?csv=changes").status_code in (403, 404)
    assert admin.table("/prices", "changes")[0]["Change"].startswith("model: *; output: 9 → 8")
    assert [row["object_id"] for row in api.get("/audit?history_of=price:1").json()["data"]] == ["1", "3"]
    api.patch(f"/budgets/{acme.budget}", json={"limit": "0.125"})
    assert admin.table(f"/budgets/{acme.budget}", "changes")[0]["Change"] == "limit: 500.00 → 0.125"
    api.delete(f"/budgets/{acme.budget}")
    assert admin.table("/budgets", "changes")[0]["Change"].startswith(f"Deleted. key_id: {acme.key}; limit: 0.125")


def test_the_log_is_filtered_and_paged_and_names_stay_text(api, admin):
    for days in range(60):
        api.patch("/customers/default", json={"payment_days": days + 100})
    api.made("/customers", id="acme", name="<b>Acme</b>")
    page = admin.page("/audit?action=customers.update")
    assert "payment_days: 158 → 159" in (words := admin.words_of(page)) and "Acme" not in words
    (older,) = {link for link in admin.links_of(page) if "cursor" in link}
    assert "payment_days: 30 → 100" in admin.words(older)
    assert len(admin.table("/audit?action=customers.update", "audit")) == 60
    assert "<b>Acme" not in admin.page("/audit/61").text and "<b>Acme</b>" in admin.words("/audit/61")
    assert "No change matches" in admin.words("/audit?through=2020-01-01")
    assert admin.page("/audit?from=2026-01-02&through=2026-01-01").status_code == 400
    assert (admin.page("/audit?from=soon").status_code, admin.page("/audit/999").status_code) == (400, 404)
