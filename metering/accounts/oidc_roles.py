"""Who a person from single sign-on is, and which role the settings give them. None of this needs Authlib."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeGuard

import msgspec

from metering.accounts.access import Principal
from metering.accounts.customers import list_customers
from metering.core.config import Oidc, lower_ascii
from metering.core.errors import Forbidden, Invalid
from metering.db import Database

MAX_GROUPS = 2_000

_GOOGLE = "https://accounts.google.com"

Claims = Mapping[str, Any]


class Person(msgspec.Struct, frozen=True):
    subject: str
    email: str
    """The provider has verified it."""
    groups: list[str] | None
    """None if they are not known."""


def lacks_claims(settings: Oidc, id_token: Claims) -> bool:
    """Whether the provider's userinfo must be asked too."""
    return not _has_email(settings, id_token) or (_uses_groups(settings) and settings.groups_claim not in id_token)


def person_of(settings: Oidc, id_token: Claims, userinfo: Claims) -> Person:
    """Raises `Forbidden` unless there is a verified email address."""
    # Both come from one source, or the verification of one address could vouch for another.
    source = id_token if _has_email(settings, id_token) or "email" not in userinfo else userinfo
    email, verified, subject = source.get("email"), source.get(settings.email_verified_claim), id_token["sub"]
    if not _is_name(subject):
        raise Forbidden("The identity provider gave no usable id for you. Tell an admin.")
    if not _is_name(email) or not re.fullmatch("[^@ ]+@[^@ ]+", email):
        raise Forbidden("The identity provider gave no email address for you. Add one to your account there.")
    email = lower_ascii(email)
    if verified is not True and verified != "true":
        raise Forbidden(f"The identity provider has not verified {email}. Verify it there, and sign in again.")
    # Anyone can open a private Google account under a work address, and keeps it after leaving that work.
    if settings.issuer == _GOOGLE and not id_token.get("hd") and not email.endswith("@gmail.com"):
        raise Forbidden(f"Google does not manage {email}. Use a Google Workspace or Gmail account.")
    return Person(subject, email, _groups_of(settings, {**userinfo, **id_token}))


def principal_of(settings: Oidc, person: Person) -> Principal:
    """Raises `Forbidden` if no row matches. The refusal says nothing of the rows that there are."""
    own = [row for row in settings.roles if row.matchers == [("email", person.email)]]
    if not own and person.groups is None and _uses_groups(settings):
        # A group's row might give less than the domain's.
        raise Forbidden(
            f"The identity provider did not list the groups of {person.email}. There may be too many. Tell an admin."
        )
    of_groups = [row for row in settings.roles if row.group in (person.groups or ())]
    of_domain = [row for row in settings.roles if row.matchers == [("domain", person.email.partition("@")[2])]]
    if not (rows := own + of_groups + of_domain):
        raise Forbidden(f"{person.email} has no access here. Ask an admin for it, or use another account.")
    return Principal(role=rows[0].role, name=person.email, customer_id=rows[0].customer_id, subject=person.subject)


def client_secret_of(settings: Oidc) -> str:
    name = settings.client_secret_env
    if secret := os.environ.get(name, "").strip():
        return secret
    # What does not look like a variable's name may be the secret itself.
    named = f"{name}, which oidc.client_secret_env names," if name.isupper() else "that oidc.client_secret_env names"
    raise Invalid(f"The environment variable {named} is not set, or is empty. Set it to the client secret.")


def role_warnings(db: Database, settings: Oidc) -> list[str]:
    """These do not stop a server, since one that is running is how most people create a customer."""
    if not settings.roles:
        return ["[oidc] has no [[oidc.roles]], so single sign-on refuses everyone."]
    with db.read() as connection:
        known = {None, *(customer.id for customer in list_customers(connection))}
    return [
        f'oidc.roles, row {number}: there is no customer "{row.customer_id}". Its people are refused until there is.'
        for number, row in enumerate(settings.roles, 1)
        if row.customer_id not in known
    ]


def _groups_of(settings: Oidc, claims: Claims) -> list[str] | None:
    groups = claims.get(settings.groups_claim)
    if groups is None:
        # Entra ID leaves out a list that is too long, and says so. Other providers leave out an empty one.
        is_withheld = claims.get("hasgroups") or settings.groups_claim in (claims.get("_claim_names") or ())
        return [] if _uses_groups(settings) and not is_withheld else None
    groups = [groups] if isinstance(groups, str) else groups
    is_readable = isinstance(groups, list) and len(groups) <= MAX_GROUPS and all(isinstance(x, str) for x in groups)
    return groups if is_readable else None


def _has_email(settings: Oidc, claims: Claims) -> bool:
    return "email" in claims and settings.email_verified_claim in claims


def _uses_groups(settings: Oidc) -> bool:
    return any(row.group for row in settings.roles)


def _is_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and 0 < len(value) <= 255 and value.isprintable()
