import base64

import pytest

from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def test_the_cookie_is_hidden_from_scripts_and_is_secure_behind_https(api, site):
    plain = site().sign_in(api.secret, follow_redirects=False).headers["set-cookie"]
    assert "HttpOnly" in plain and "SameSite=lax" in plain and "Path=/dashboard" in plain and "Secure" not in plain
    behind_https = site().sign_in(api.secret, follow_redirects=False, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in behind_https.headers["set-cookie"]


def test_a_session_works_on_another_replica_until_its_token_is_revoked(api, ledger, site, site_for):
    token = api.made("/tokens", name="finance")
    here, there = site(token["secret"]), site_for(ledger)()
    there.cookies = here.cookies
    assert "finance" in there.words()
    api.delete(f"/tokens/{token['id']}")
    response = there.page("/usage")
    assert response.url.path == "/dashboard/sign-in" and "This token is revoked." in response.text


def test_signing_out_ends_the_session(admin):
    admin.submit("/sign-out", None)
    assert admin.page().url.path == "/dashboard/sign-in"


def test_failed_sign_ins_are_limited(api, site):
    visitor = site()
    assert [visitor.sign_in("wrong").status_code for _ in range(11)] == [401] * 10 + [429]
    response = visitor.sign_in(api.secret)
    assert response.status_code == 429 and 0 < int(response.headers["retry-after"]) <= 60


def test_no_other_page_can_sign_a_visitor_in(api, site):
    visitor = site()
    assert visitor.post(f"{visitor.url}/dashboard/sign-in", data={"secret": api.secret}).status_code == 403


def test_a_sign_in_leads_to_the_page_that_was_wanted_and_never_off_the_site(api, site):
    visitor = site()
    form = visitor.page("/usage?group_by=key_id").url
    assert (
        visitor.sign_in(api.secret, f"/sign-in?{form.query.decode()}").url.raw_path
        == b"/dashboard/usage?group_by=key_id"
    )
    away = site().sign_in(api.secret, "/sign-in?next=//example.invalid/dashboard/", follow_redirects=False)
    assert away.headers["location"] == "/dashboard"


@pytest.mark.parametrize("cookie", ["x", "zz.%%%", "00.gA", "."])
def test_an_unreadable_cookie_is_no_session(site, cookie):
    response = site().page(headers={"Cookie": f"metering_session={cookie}"})
    assert (response.status_code, response.url.path) == (200, "/dashboard/sign-in")


@pytest.mark.parametrize("path", ["", "/sign-in"])
def test_a_cookie_that_holds_the_credential_leads_to_the_sign_in_and_is_replaced(api, site, path):
    """Releases before sessions set `NONCE.SECRET`, with the secret in base64."""
    visitor, encoded = site(), base64.urlsafe_b64encode(api.secret.encode()).decode().rstrip("=")
    visitor.cookies.set("metering_session", f"{'5a' * 16}.{encoded}", "127.0.0.1", "/dashboard")
    response = visitor.page(path)
    assert (response.status_code, response.url.path) == (200, "/dashboard/sign-in")
    assert encoded not in str(dict(visitor.cookies))
    assert visitor.sign_in(api.secret).url.path == "/dashboard"


def test_a_form_from_another_site_signs_nobody_out(admin, site):
    from_elsewhere = {"Sec-Fetch-Site": "cross-site"}
    for path in "sign-in", "sign-out", "keys":  # A browser sends no cookie with these.
        response = site().post(f"{admin.url}/dashboard/{path}", headers=from_elsewhere, follow_redirects=False)
        assert "set-cookie" not in response.headers
    assert admin.submit("/sign-out", None, csrf_token="wrong").status_code == 403
    assert admin.is_signed_in()


def test_every_answer_forbids_scripts_frames_and_caching(admin):
    for response in (admin.get(admin.url), admin.page("/nowhere"), admin.page("/requests?csv=entries")):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"


def test_a_form_that_is_too_large_or_unreadable_is_refused(admin, site):
    assert site().sign_in("x" * 40_000).status_code == 413
    for kind, body in (("multipart/form-data; boundary=b", b"nonsense"), ("multipart/form-data", b"x"), ("", b"\xff")):
        assert (
            admin.post(f"{admin.url}/dashboard/keys", content=body, headers={"Content-Type": kind}).status_code == 400
        )
