"""The `[oidc]` settings, and whom they admit."""

import re

import pytest
from msgspec import convert

from metering.accounts.oidc_roles import person_of, principal_of, role_warnings
from metering.core.config import Oidc, load_config
from metering.core.errors import Forbidden, Invalid
from tests.support.databases import sqlite_only

BASE = {"issuer": "https://id.example.com", "client_id": "metering", "client_secret_env": "OIDC_SECRET"}
ROLES = [
    {"domain": "Example.com", "role": "reader"},
    {"group": "leads", "role": "manager", "customer_id": "acme"},
    {"group": "finance", "role": "admin"},
    {"email": "Kim@example.org", "role": "admin"},
    {"email": "intern@example.com", "role": "reader", "customer_id": "acme"},
]
TABLE = "[oidc]\n" + "".join(f'{name} = "{value}"\n' for name, value in BASE.items())
ROW = TABLE + "[[oidc.roles]]\n"


def access(claims, userinfo=(), **settings):
    oidc = convert(BASE | {"roles": ROLES} | settings, Oidc)
    given = {"sub": "1", "email": "ann@example.com", "email_verified": True} | claims
    id_token = {name: value for name, value in given.items() if value is not None}
    principal = principal_of(oidc, person_of(oidc, id_token, dict(userinfo)))
    return principal.role, principal.customer_id


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({}, ("reader", None)),
        ({"email": "ANN@EXAMPLE.COM", "email_verified": "true"}, ("reader", None)),
        ({"email": "kim@example.org"}, ("admin", None)),
        ({"groups": ["finance"]}, ("admin", None)),
        ({"groups": "finance"}, ("admin", None)),
        ({"groups": "not-finance"}, ("reader", None)),
        ({"groups": ["Finance"]}, ("reader", None)),
        ({"groups": ["finance", "leads"]}, ("manager", "acme")),
        ({"email": "intern@example.com", "groups": ["finance"]}, ("reader", "acme")),
        ({"email": "kim@example.org", "_claim_names": {"groups": "src1"}}, ("admin", None)),
    ],
)
def test_an_email_wins_over_a_group_and_a_group_over_a_domain(claims, expected):
    assert access(claims) == expected


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        *(({"email_verified": value}, "not verified") for value in (False, "false", None, 1, "yes")),
        ({"email_verified": False, "groups": ["finance"]}, "not verified"),
        *(({"email": email}, "no access") for email in ("a@sub.example.com", "a@notexample.com", "a@example.com.org")),
        ({"email": "\N{KELVIN SIGN}im@example.org"}, "no access"),
        *(({"email": email}, "no email") for email in (None, 7, "example.com", "a@b@example.com", "a\n@example.com")),
        ({"sub": "\0"}, "no usable id"),
        *((claims, "did not list") for claims in ({"_claim_names": {"groups": "s"}}, {"hasgroups": True})),
        *(({"groups": groups}, "did not list") for groups in ({"finance": 1}, [["finance"]], ["finance"] * 2_001)),
    ],
)
def test_anyone_else_is_refused_and_told_why(claims, words):
    with pytest.raises(Forbidden, match=words):
        access(claims)


def test_userinfo_neither_overrules_the_id_token_nor_verifies_another_address():
    verified = {"email": "eve@example.net", "email_verified": True}
    with pytest.raises(Forbidden, match="not verified"):
        access({"email_verified": False}, verified)
    with pytest.raises(Forbidden, match=r"eve@example\.net has no access"):
        access({"email_verified": None}, verified)
    with pytest.raises(Forbidden, match="not verified"):
        access({"email_verified": None}, {"email_verified": True})


def test_the_claims_can_have_other_names():
    claims = {"email_verified": None, "xms_edov": True, "roles": ["finance"], "groups": ["leads"]}
    assert access(claims, email_verified_claim="xms_edov", groups_claim="roles") == ("admin", None)


def test_a_private_google_account_under_a_work_address_is_refused():
    assert access({"hd": "example.com"}, issuer="https://accounts.google.com") == ("reader", None)
    with pytest.raises(Forbidden, match="Google does not manage"):
        access({}, issuer="https://accounts.google.com")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        *((re.sub(f"{name} = .*", "", TABLE), f"`{name}`") for name in BASE),
        *(
            (TABLE.replace(BASE["issuer"], issuer), "oidc.issuer")
            for issuer in ("", "id.example.com", "http://id.example.com", "http://127.0.0.1.example.com", "https://a?b")
        ),
        (TABLE.replace(".com", ".com/.well-known/openid-configuration"), "oidc.issuer"),
        (TABLE.replace('"metering"', '""'), "oidc.client_id"),
        (TABLE.replace("OIDC_SECRET", "hunter2-hunter2"), "and not its value - at `oidc.client_secret_env"),
        (TABLE + 'client_secret = "hunter2"', '"oidc.client_secret" is not a setting'),
        (TABLE + 'redirect_uri = "https://billing.example.com/callback"', "oidc.redirect_uri"),
        (TABLE + 'scopes = ["email"]', "oidc.scopes"),
        (ROW + 'role = "admin"', "oidc.roles, row 1 must have exactly one"),
        (ROW + 'role = "admin"\ngroup = "a"\ndomain = "b"', "oidc.roles, row 1 must have exactly one"),
        (ROW + 'role = "manager"\ngroup = "a"', "row 1: customer_id is missing"),
        (ROW + 'role = "admin"\ngroup = "a"\ncustomer_id = "acme"', "row 1: an admin has no customer_id"),
        (ROW + 'role = "reader"\ngroup = "a"\ncustomer_id = ""', "oidc.roles[0].customer_id"),
        (ROW + 'role = "reader"\ngroup = "a"\ncustomer = "acme"', '"oidc.roles.customer" is not a setting'),
        (ROW + 'role = "owner"\ngroup = "a"', 'oidc.roles.role is "owner"'),
        (ROW + 'role = "admin"\ndomain = "*.example.com"', "oidc.roles, row 1: domain"),
        (ROW + 'role = "admin"\nemail = "*@example.com"', "oidc.roles, row 1: email"),
        (ROW + 'role = "admin"\ndomain = "a"\n[[oidc.roles]]\nrole = "reader"\ndomain = "A"', "same domain as row 1"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, words):
    (tmp_path / "metering.toml").write_text(settings)
    with pytest.raises(Invalid) as refused:
        load_config(tmp_path / "metering.toml")
    assert words in refused.value.message and "hunter2" not in refused.value.message


@sqlite_only
def test_only_a_server_needs_the_secret_and_it_warns_of_a_missing_customer(new_ledger, cli_for, monkeypatch):
    ledger = new_ledger(oidc=BASE | {"roles": ROLES[:2]})
    monkeypatch.setenv("OIDC_SECRET", " ")
    assert cli_for(ledger).json("sessions", "list") == []
    assert "OIDC_SECRET, which oidc.client_secret_env names" in cli_for(ledger)("serve", "--port", "0", code=1).err
    (warning,) = role_warnings(ledger.db, ledger.config.oidc)
    assert 'row 2: there is no customer "acme"' in warning
