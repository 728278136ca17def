"""Single sign-on, against `oidc-provider-mock`."""

import base64
import hmac
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey
from msgspec import convert
from msgspec.structs import replace

from metering.accounts.tokens import NewToken, create_token
from metering.backup.copies import count_rows
from metering.core.config import Oidc
from metering.core.times import format_time, now_ms
from metering.ledger.posting import Ledger
from metering.wiring.schema import metadata
from tests.support.databases import postgresql_only, sqlite_only
from tests.support.identity_provider import SECRET, SECRET_ENV, IdentityProvider, adapt_mock
from tests.support.sockets import wait_for

# Only the mock uses these parts of Authlib.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:(authlib.(oidc.core.grants|oauth2.rfc6749)|oidc_provider_mock).*"
)

DISCOVERY = "/.well-known/openid-configuration"
ROLES = [
    {"domain": "example.com", "role": "reader"},
    {"email": "boss@example.com", "role": "admin"},
    {"group": "acme-leads", "role": "manager", "customer_id": "acme"},
]


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv(SECRET_ENV, SECRET)
    adapt_mock(monkeypatch)
    provider = IdentityProvider()
    provider.add("ann")
    yield provider
    provider.stop()


@pytest.fixture
def with_oidc(ledger, provider):
    """The same ledger, as a server with these settings has it."""

    def configured(**settings):
        oidc = convert(provider.settings(**{"roles": ROLES} | settings), Oidc)
        limits = replace(ledger.config.limits, failed_sign_ins_per_minute=20)
        return Ledger(replace(ledger.config, oidc=oidc, limits=limits), ledger.db, ledger.projections)

    return configured


@pytest.fixture
def site(site_for, with_oidc):
    return site_for(with_oidc())


def begin(visitor, **query):
    return visitor.page("/sign-in/sso", params=query, follow_redirects=False).headers["location"]


def sign_in(visitor, provider, subject="ann", **query):
    return visitor.get(provider.authorize(begin(visitor, **query), subject))


def refusal(visitor, response):
    assert not visitor.is_signed_in()
    return response.status_code, visitor.parsed(response).xpath("string(//*[@role='alert'])")


@postgresql_only
def test_in_a_browser_on_two_replicas(launch, provider, chromium, clock):
    one = launch(settings={"oidc": provider.settings(roles=ROLES)})
    other = launch(like=one)
    one.api.made("/customers", id="acme", name="Acme")
    provider.add("lead", email="lead@acme.example", groups=["staff", "acme-leads"])
    provider.add("unverified", email="boss@example.com", email_verified=False)
    provider.add("stranger", email="stranger@example.org")

    def refused_with(words):
        assert words in tab.get_by_role("alert").inner_text()
        tab.goto(f"{other.url}/dashboard/keys")
        assert tab.get_by_role("heading").inner_text() == "Sign in"

    def go_to_provider():
        tab.goto(f"{one.url}/dashboard/keys")
        tab.get_by_role("link", name="single sign-on").click()
        tab.wait_for_url(f"{provider.url}/**")

    def authorize(subject):
        tab.get_by_placeholder("sub").fill(subject)
        tab.get_by_role("button", name="Authorize").click()
        tab.wait_for_url(lambda url: not url.startswith(provider.url))

    def use_token(secret):
        tab.get_by_label("Token or API key").fill(secret)
        tab.get_by_role("button", name="Sign in").click()

    with chromium.new_context() as browser:
        browser.route(lambda url: httpx.URL(url).host != "127.0.0.1", lambda route: route.abort())  # The mock's CSS.
        tab = browser.new_page()
        go_to_provider()
        authorize("lead")
        assert tab.url == f"{one.url}/dashboard/keys"
        tab.goto(f"{other.url}/dashboard/keys")
        assert tab.locator(".visitor p").inner_text().startswith("lead@acme.example\nManager")
        (session,) = other.api.get("/sessions").json()["data"]
        assert (session["holder"], session["customer_id"], session["method"]) == ("oidc:lead", "acme", "oidc")

        cookies = browser.cookies()
        tab.get_by_role("button", name="Sign out").click()
        tab.wait_for_url("**/sign-in")
        browser.add_cookies(cookies)
        tab.goto(f"{one.url}/dashboard/keys")
        refused_with("Your session has ended")

        for subject, words in ("unverified", "has not verified boss@example.com"), ("stranger", "has no access"):
            go_to_provider()
            authorize(subject)
            refused_with(words)

        go_to_provider()
        tab.goto(str(httpx.URL(tab.url).copy_set_param("state", "wrong")))
        authorize("lead")
        refused_with("not begun in this browser")

        provider.changes = {"exp": int(time.time()) - 600}
        go_to_provider()
        authorize("lead")
        refused_with("expired")

        provider.stop()
        clock("2020-01-01")  # This process's only.
        with one.ledger.db.write() as connection:
            _, expired = create_token(connection, NewToken(name="old", expires_at="2020-01-02"))
        use_token(expired)
        refused_with("This token is expired.")
        assert other.api.using(expired).get("/usage").status_code == 401
        use_token(one.api.secret)
        tab.wait_for_url(f"{other.url}/dashboard/keys")

    with one.ledger.db.read() as connection:
        kept = one.log + other.log + str([connection.execute(each.select()).all() for each in metadata.sorted_tables])
    assert len(provider.secrets) > 15 and [each for each in (*provider.secrets, SECRET) if each in kept] == []


def test_a_sign_in_returns_to_another_replica_and_to_the_page_that_was_wanted(api, site_for, with_oidc, provider):
    there = site_for(with_oidc())()
    here = site_for(with_oidc(redirect_uri=f"{there.url}/dashboard/sign-in/callback"))()
    response = sign_in(here, provider, next="/dashboard/usage?group_by=key_id")
    assert response.url == f"{there.url}/dashboard/usage?group_by=key_id"
    assert "ann@example.com Reader" in here.words()
    assert api.made("/sessions/end-all", holder="ANN@example.com")["ended"] == 1
    assert not here.is_signed_in()


@sqlite_only
def test_the_redirect_uri_follows_a_reverse_proxy_and_next_stays_on_the_site(site, provider):
    forwarded = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "billing.example.com"}
    sent = site().page("/sign-in/sso", headers=forwarded, follow_redirects=False)
    asked = httpx.URL(sent.headers["location"]).params
    assert asked["redirect_uri"] == "https://billing.example.com/dashboard/sign-in/callback"
    assert {"HttpOnly", "Secure", "Max-Age=600"} <= set(sent.headers["set-cookie"].split("; "))
    for wanted in "//example.invalid/dashboard/", "/dashboard.example.invalid", "/dashboard/" + "x" * 5_000:
        visitor = site()
        callback = provider.authorize(begin(visitor, next=wanted), "ann")
        assert visitor.get(callback, follow_redirects=False).headers["location"] == "/dashboard"


@sqlite_only
def test_a_state_is_good_once_for_ten_minutes_in_the_browser_that_began(api, site, provider, clock):
    visitor, other = site(), site()
    first, second = begin(visitor), begin(visitor)  # In two tabs.
    copied = httpx.Cookies(visitor.cookies)
    begin(other)
    assert refusal(other, other.get(provider.authorize(first, "ann")))[0] == 401
    assert visitor.get(provider.authorize(first, "ann")).url.path == "/dashboard"

    provider.changes = {"nonce": httpx.URL(first).params["nonce"]}
    other.cookies = copied
    again = provider.authorize(str(httpx.URL(first).copy_set_param("nonce", "another")), "ann")
    assert refusal(other, other.get(again)) == (401, "This sign-in has been used. Begin it again.")

    provider.changes = {}
    clock(format_time(now_ms() + 602_000))
    assert "too old" in refusal(other, other.get(provider.authorize(second, "ann")))[1]


@sqlite_only
def test_beginning_stores_nothing_fills_no_cookie_and_spares_the_provider(ledger, site, provider):
    def rows():
        with ledger.db.read() as connection:
            return count_rows(connection)

    visitor, before = site(), rows()
    last = [begin(visitor, next="/dashboard/" + "x" * 900) for _ in range(12)][-1]
    assert rows() == before and provider.paths.count(DISCOVERY) == 1
    assert len(visitor.cookies["metering_sign_in"]) < 4_000
    assert visitor.get(provider.authorize(last, "ann"), follow_redirects=False).status_code == 303


@sqlite_only
def test_a_code_that_was_given_for_another_sign_in_fails_pkce(site, provider):
    visitor = site()
    stolen = httpx.URL(provider.authorize(begin(site()), "ann"))
    response = visitor.get(stolen.copy_set_param("state", httpx.URL(begin(visitor)).params["state"]))
    assert refusal(visitor, response) == (
        401,
        "The identity provider refused the sign-in (invalid_grant: PKCE failed).",
    )


@sqlite_only
def test_an_id_token_with_a_wrong_claim_is_refused(site, provider):
    wrong = {"nonce": "another", "iss": "https://example.invalid", "aud": "another", "exp": 1, "at_hash": "x"}
    for name, value in [*wrong.items(), *((name, None) for name in ("nonce", "iss", "aud", "exp", "sub"))]:
        visitor, provider.changes = site(), {name: value}
        status, words = refusal(visitor, sign_in(visitor, provider))
        assert status == 401 and "ID token is not valid" in words and name in words


@sqlite_only
def test_only_the_providers_present_key_signs_an_id_token(site, provider):
    def forged(algorithm, claims, sign):
        def encoded(part):
            return base64.urlsafe_b64encode(part).rstrip(b"=")

        signed = b".".join(encoded(json.dumps(part).encode()) for part in ({"alg": algorithm}, claims))
        return (signed + b"." + encoded(sign(signed))).decode()

    def unsigned(claims, _):
        return forged("none", claims, lambda _: b"")

    def with_hmac(secret_of):
        return lambda claims, key: forged("HS256", claims, lambda text: hmac.digest(secret_of(key), text, "sha256"))

    def with_another_key(claims, _):
        return jwt.encode({"alg": "RS256"}, claims, RSAKey.generate_key())

    # Keycloak, for one, offers HS256.
    offered = {"id_token_signing_alg_values_supported": ["RS256", "HS256", "none"]}
    document = httpx.get(provider.url + DISCOVERY, trust_env=False).json() | offered
    provider.answers[DISCOVERY] = lambda: document
    confused = with_hmac(lambda key: key.as_pem(private=False)), with_hmac(lambda _: SECRET.encode())
    for provider.signer in unsigned, *confused, with_another_key:
        visitor = site()
        assert "ID token is not valid" in refusal(visitor, sign_in(visitor, provider))[1]

    provider.rotate_key()
    assert sign_in(site(), provider).url.path == "/dashboard"
    provider.signer, visitor = None, site()
    assert refusal(visitor, sign_in(visitor, provider))[0] == 401


@sqlite_only
def test_userinfo_gives_what_the_id_token_lacks_but_only_of_the_same_person(api, site, provider):
    api.made("/customers", id="acme", name="Acme")
    provider.add("lead", groups="acme-leads", email_verified="true")
    assert sign_in(site(), provider, "lead").is_success and "/userinfo" not in provider.paths
    provider.changes = {"email_verified": None, "groups": None}
    visitor = site()
    assert "lead@example.com Manager" in visitor.words_of(sign_in(visitor, provider, "lead"))
    provider.answers["/userinfo"] = lambda: {"sub": "boss", "email": "boss@example.com", "email_verified": True}
    visitor = site()
    assert refusal(visitor, sign_in(visitor, provider, "lead"))[0] == 401


@sqlite_only
def test_a_row_for_a_customer_that_does_not_exist_admits_nobody_until_it_does(api, site, provider):
    provider.add("lead", groups=["acme-leads"])
    visitor = site()
    status, words = refusal(visitor, sign_in(visitor, provider, "lead"))
    assert status == 403 and "not set up yet" in words and "acme" not in words
    api.made("/customers", id="acme", name="Acme")
    assert sign_in(visitor, provider, "lead").is_success


@sqlite_only
def test_a_restart_with_other_settings_ends_the_sessions_that_they_change(ledger, site, site_for, with_oidc, provider):
    provider.add("boss")

    def after_restart(restarted):
        there, kept = site_for(restarted), []
        for subject in "ann", "boss":
            before, after = site(), there()
            assert sign_in(before, provider, subject).is_success
            after.cookies = before.cookies
            kept += [subject] * after.is_signed_in()
        return kept

    assert after_restart(with_oidc(roles=[*ROLES, {"email": "new@example.org", "role": "admin"}])) == ["ann", "boss"]
    assert after_restart(with_oidc(roles=ROLES[:1])) == ["ann"]
    assert after_restart(with_oidc(roles=ROLES[1:])) == ["boss"]
    assert after_restart(with_oidc(issuer="https://example.invalid")) == after_restart(ledger) == []


@sqlite_only
def test_the_providers_error_is_shown_as_text_and_only_to_the_browser_that_began(site, provider):
    visitor = site()
    state = httpx.URL(begin(visitor)).params["state"]
    error = {"error": "access_denied", "error_description": "<b>Call us</b>"}
    assert "Call us" not in visitor.page("/sign-in/callback", params=error).text
    response = visitor.page("/sign-in/callback", params=error | {"state": state})
    assert "(access_denied: <b>Call us</b>)" in refusal(visitor, response)[1]


@sqlite_only
def test_failed_callbacks_count_as_failed_sign_ins(api, site):
    visitor = site()
    assert [visitor.page("/sign-in/callback?state=x&code=x").status_code for _ in range(21)] == [401] * 20 + [429]
    assert visitor.sign_in(api.secret).status_code == 429


@sqlite_only
def test_a_broken_provider_is_an_outage_that_the_log_explains(site, provider, caplog):
    document = httpx.get(provider.url + DISCOVERY, trust_env=False).json()
    for path, answer, logged in [
        (DISCOVERY, document | {"issuer": f"{provider.url}/"}, "oidc.issuer is not"),
        (DISCOVERY, document | {"token_endpoint": provider.url.replace("http", "ftp")}, "without https"),
        (DISCOVERY, "<html>", "JSONDecodeError"),
        ("/oauth2/token", ("", 500), "500"),
        ("/jwks", "x" * 2**21, "is over 1,048,576 bytes"),
    ]:
        visitor, provider.answers = site(), {}
        callback = provider.authorize(begin(visitor), "ann")
        provider.answers[path] = lambda answer=answer: answer
        caplog.clear()
        assert refusal(visitor, visitor.get(callback))[0] == 503 and logged in caplog.text


@sqlite_only
def test_tokens_work_while_the_provider_hangs_and_single_sign_on_returns_with_it(
    api, site_for, with_oidc, provider, clock
):
    release = threading.Event()
    provider.answers[DISCOVERY] = lambda: str(release.wait(60))
    with ThreadPoolExecutor(1) as pool:
        patient = site_for(with_oidc(timeout_s=60))
        waiting = pool.submit(patient().page, "/sign-in/sso")
        wait_for(lambda: DISCOVERY in provider.paths)
        assert patient(api.secret).is_signed_in()
        hasty = site_for(with_oidc(timeout_s=0.05))()
        assert "sign in with a token" in refusal(hasty, hasty.page("/sign-in/sso"))[1]
        assert not waiting.done()
        release.set()
        assert waiting.result().status_code == 503
    provider.answers = {}
    clock(format_time(now_ms() + 11_000))
    assert sign_in(patient(), provider).is_success


@sqlite_only
def test_without_the_settings_nothing_is_offered_or_imported(ledger, site_for):
    visitor = site_for(ledger)()
    assert "single sign-on" not in visitor.words("/sign-in")
    assert [visitor.page(f"/sign-in/{path}").status_code for path in ("sso", "callback")] == [404, 404]
    script = "import sys, metering.server.start; assert not {'authlib', 'joserfc', 'httpx2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
