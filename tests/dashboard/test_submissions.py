"""A form does nothing twice, and loses nothing that was typed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from metering.accounts.submissions import form_submissions
from metering.core.times import format_time, now_ms
from tests.support.business import use
from tests.support.databases import sqlite_only


def send_twice(visitors, path, do, fields):
    """Both at once, as after a double click."""
    form = visitors[0].form(path, do) | fields | {"confirmed": "yes"}
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda each: each.submit(path, do, options={"follow_redirects": False}, **form), visitors))


@pytest.mark.parametrize(
    ("path", "do", "fields", "listed"),
    [
        ("/keys", "create", {"name": "twice"}, "/keys"),
        ("/tokens", "create", {"name": "twice"}, "/tokens"),
        ("/prices", "add", {"model": "m", "input": "1", "output": "2"}, "/prices"),
        ("/customers", "create", {"id": "twice"}, "/customers"),
    ],
)
def test_a_form_sent_to_two_replicas_at_once_makes_one_thing(api, ledger, admin, site_for, path, do, fields, listed):
    replica = site_for(ledger)()
    replica.cookies, replica.csrf_token = admin.cookies, admin.csrf_token
    before = len(api.get(listed).json()["data"])
    first, second = send_twice([admin, replica], path, do, fields)
    assert len(api.get(listed).json()["data"]) == before + 1
    assert (first.status_code, dict(first.cookies)) == (303, dict(second.cookies))


@sqlite_only
def test_a_secret_is_not_stored_and_a_later_repeat_does_not_show_it(api, admin, ledger, clock):
    form = admin.form("/keys", "create") | {"name": "app"}
    (secret,) = admin.parsed(admin.submit("/keys", "create", **form)).xpath("//*[@class='secret']/text()")
    with ledger.db.read() as connection:
        (row,) = connection.execute(form_submissions.select())
    assert secret.encode() not in row.result

    clock(format_time(now_ms() + 120_000))
    again = admin.submit("/keys", "create", **form)
    assert (again.status_code, secret in again.text, len(api.get("/keys").json()["data"])) == (409, False, 1)
    assert "This form was sent before, and that worked" in again.text


@sqlite_only
def test_a_form_that_was_refused_or_changed_can_be_sent_again(api, admin):
    form = admin.form("/keys", "create") | {"name": "app", "customer_id": "acme"}
    assert admin.submit("/keys", "create", **form).status_code == 404
    api.made("/customers", id="acme")
    admin.done("/keys", "create", **form)
    admin.done("/keys", "create", **form | {"name": "other"})
    assert [key["name"] for key in api.get("/keys").json()["data"]] == ["app", "other"]


@sqlite_only
@pytest.mark.parametrize(("origin", "is_kept"), [("same-origin", True), ("cross-site", False)])
def test_a_form_from_before_a_new_sign_in_is_given_back(api, admin, origin, is_kept):
    form = admin.form("/keys", "create") | {"name": "typed with care"}
    admin.sign_in(api.secret)
    answer = admin.submit("/keys", "create", options={"headers": {"Sec-Fetch-Site": origin}}, **form)
    assert (answer.status_code, "typed with care" in answer.text) == (403, is_kept)
    assert api.get("/keys").json()["data"] == []


@sqlite_only
def test_the_form_behind_a_confirmation_is_not_acted_on_again(api, admin):
    """As when someone confirms, presses Back and lets the browser resend."""
    api.made("/prices", model="m", input="20", output="20")
    typed = {"model": "m", "input": "2", "output": "2", "effective_from": "2025-01-01"}
    form = admin.form("/prices", "add") | typed
    (asked,) = admin.parsed(admin.submit("/prices", "add", **form)).xpath("//*[@id='confirmation']/form")
    confirmed = dict(asked.form_values()) | {"confirmed": "yes", "withdraw_overlapping": "true"}
    assert "Added price 2" in admin.done("/prices", "add", **confirmed)
    assert "Added price 2" in admin.done("/prices", "add", **form)
    assert len(api.get("/prices").json()["data"]) == 2


@sqlite_only
def test_a_rerate_up_to_a_day_begins_with_its_month(api, admin):
    key_id = api.key().key_id
    for month in ("01", "02", "03"):
        use(api, "a", key_id, month, f"2025-{month}-10", uncached_input_tokens=1_000_000)
    api.made("/prices", model="a-model", input="2", effective_from="2025-01-01")
    assert "Corrected 2 requests" in admin.done("/prices", "rerate", period="2025-02", to="2025-03-15")


@sqlite_only
def test_a_percentage_may_have_its_sign(api, admin):
    admin.done("/customers", "create", id="acme", tax_percent="23 %")
    assert api.get("/customers/acme").json()["tax_percent"] == "23"
