"""API keys. A secret is shown once, on the page after the form that made it."""

from collections.abc import Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts import Customer
from metering.accounts.keys import Key, no_such_key, stored_status
from metering.accounts.tables import api_keys, customers
from metering.audit.log import AuditFilters, list_rows
from metering.core.lists import format_list, format_tag_list
from metering.core.times import bounds, format_time, now_ms
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Facts, Field, Form, Link, Notice, Page, Row, Table
from metering.dashboard.figures import amount_cell
from metering.dashboard.manager_blocks import how_to_call
from metering.dashboard.page_request import PageRequest, number, url
from metering.dashboard.pages.budgets import budget_table
from metering.dashboard.routing import screen
from metering.dashboard.row_figures import figures_by
from metering.dashboard.stored_rows import Condition, Found, Query, Word, stored_rows
from metering.db.bulk import lookup_batches
from metering.operations.keys import create_key, revoke_key, rotate_key, update_key
from metering.operations.manager_rules import customer_of, new_key_refusal, rotation_refusal
from metering.operations.manager_warnings import own_key_warnings
from metering.reports.key_warnings import key_warnings

_NO_UPSTREAM = "The settings have no upstream, so no key can reach a model. Keys can still label imported events."
_LIMITS = {
    "models": "Models",
    "upstreams": "Upstreams",
    "requests_per_minute": "Requests a minute",
    "tokens_per_minute": "Tokens a minute",
    "max_concurrent": "Requests at once",
    "max_output_tokens": "Output tokens an answer",
}


@screen("/keys", "token")
def keys(request: PageRequest) -> Page:
    blocks = [
        Notice(_NO_UPSTREAM, "warn") if request.principal.is_admin and not request.ledger.config.upstreams else None,
        _new_key(request),
        key_table(request, "Your keys" if request.principal.customer_id else "All keys"),
        *(how_to_call(request) if request.principal.is_manager and request.first_key() else []),
    ]
    return Page("Keys", blocks)


def _new_key(request: PageRequest) -> Form | Notice:
    fields, chosen = _fields(Key(id="", name="")), request.get("new_for")
    if not request.principal.is_manager:
        choices = request.customer_choices
        fields.insert(1, Field("customer_id", "Customer", chosen or "default", choices=choices, required=True))
        return Form("New key", fields, {"create": "Create key"}, folded=not chosen)
    customer = request.customers[customer_of(request.principal)]
    with request.ledger.db.read() as connection:
        if refusal := new_key_refusal(connection, customer.id):
            return Notice(refusal.message, "warn")
    offered = []
    for field in fields:
        if field.name in _LIMITS and (shared := _limit_text(customer, field.name)):
            offered.append(replace(field, hint=f"Your account's limit applies as well: {shared}."))
        elif field.name != "upstreams":  # A manager knows their names only if its customer is limited to some.
            offered.append(field)
    note = "Only a name is needed. Afterwards only the operator can change these settings."
    return Form("New key", offered, {"create": "Create key"}, note, folded=not chosen and bool(request.first_key()))


@screen("/keys/{id}", "any")
def key(request: PageRequest, id: str) -> Page:
    if (found := request.first_key(api_keys.c.id == id) if "\0" not in id else None) is None:
        raise no_such_key()
    owner = "Account" if request.principal.customer_id else "Customer"
    facts: dict[str, Cell | str | None] = {
        owner: request.customer(found.customer_id),
        "Secret": Cell(found.hint, code=True),
        "Tags": format_tag_list(found.tags),
        "Created": request.day(found.created_at_ms),
        "Created by": found.created_by and _creator(request, found),
        "Revoked": None if found.revoked_at_ms is None else request.day(found.revoked_at_ms),
    }
    customer = request.customers[found.customer_id]
    limits: dict[str, Cell | str] = {label: _limit(found, customer, name, owner) for name, label in _LIMITS.items()}
    limits["Expires"] = "Never" if found.expires_at_ms is None else display.moment(found.expires_at_ms, request.zone)
    rotation = "The old secret stops working at once. The key keeps its history and its budgets."
    revocation = "It stops working at once and for good. Its history stays."
    refusal = rotation_refusal(found) if request.principal.is_manager else None
    forms = [
        Form("Edit key", _fields(found), {"update": "Save"}, edits=True),
        Notice(refusal.message)
        if refusal
        else Form("Replace the secret", [], {"rotate": "Replace the secret"}, rotation, is_final=True, span="half"),
        Form("Revoke", [], {"revoke": "Revoke this key"}, revocation, is_final=True, span="half"),
    ]
    blocks = [
        *_notices(request, found.under(customer)),
        Facts("Details", facts, span="half"),
        Facts("Limits", limits, span="half"),
        budget_table(request, "Budgets", key_id=id),
        *(forms if found.revoked_at_ms is None else []),
    ]
    links = [Link("Usage", url(key_id=id)), Link("Requests", url("requests", key_id=id))]
    parent = Link("Keys", url("keys")) if request.principal.is_among(keys.audience) else None
    return Page(found.name, blocks, found.id, links, parent, _status(found))


keys.runs("create", create_key, "Created the key “{name}”.", "keys")
key.runs("update", update_key, "Saved. Past requests keep the tags that they had.")
key.runs("rotate", rotate_key, "The key has a new secret.")
key.runs("revoke", revoke_key, "Revoked the key “{name}”.")


def key_table(request: PageRequest, title: str, customer_id: str | None = None) -> Table:
    """Newest first, with revoked keys at the end."""
    row = api_keys.c
    found = listed_keys(request).order_by(
        row.revoked_at_ms.desc().nulls_first(), row.created_at_ms.desc(), row.id.desc()
    )
    found = found if customer_id is None else found.where(row.customer_id == customer_id)
    searched = with_names(found).add_columns(row.customer_id, row.hint, stored_status(), _tag_list(api_keys))
    of_one = customer_id is not None or request.principal.customer_id is not None

    def rows(listed: Sequence[Found]) -> list[Row]:
        shown = shown_keys(request, listed)
        spent = figures_by(request, "key_id", [each.id for each in shown], bounds("month", now_ms(), request.zone))
        return [
            [
                Cell(each.name, url("keys", each.id)),
                *([] if of_one else [request.customer(each.customer_id)]),
                Cell(each.hint, code=True),
                Cell(format_tag_list(each.tags)),
                _status(each),
                number(spent[each.id].requests, href),
                amount_cell(request, spent[each.id], href),
            ]
            for each in shown
            for href in [url("requests", key_id=each.id, period=request.this_month)]
        ]

    headings = ["Key", *([] if of_one else ["Customer"]), "Secret", "Tags", "Status", "#Requests", "#This month"]
    may_create = request.principal.is_among(create_key.audience)
    links = [Link("New key", url("keys", new_for=customer_id))] if customer_id and may_create else []
    listed = stored_rows(request.ledger.db, found, searched, rows, None if of_one else _may_have)
    return Table("keys", title, headings, listed, "No keys yet.", links=links)


def _may_have(word: Word) -> Condition:
    keys = api_keys.alias()
    has_tag = (keys.c.tags != {}) & word.in_text(_tag_list(keys))
    own = word.in_text(keys.c.id, keys.c.name, keys.c.hint) | has_tag
    has_word = api_keys.c.id.in_(sa.select(keys.c.id).where(own)) | api_keys.c.customer_id.in_(word.in_customers())
    # The statuses, and how no tags are stored.
    return word.in_any("active", "expired", "revoked", "{}") | has_word


def _tag_list(keys: sa.FromClause) -> sa.ColumnElement[str]:
    return sa.func.replace(keys.c.tags, sa.literal('":"'), sa.literal("="), type_=sa.Text)


def listed_keys(request: PageRequest) -> Query:
    return sa.select(api_keys.c.id).where(request.names.may_see_key(api_keys))


def with_names(listed: Query) -> Query:
    """With what every search of keys looks in."""
    named = api_keys.c.id.label(None), api_keys.c.name, customers.c.name
    return listed.join_from(api_keys, customers).add_columns(*named)


def shown_keys(request: PageRequest, listed: Sequence[Found]) -> list[Key]:
    ids = [each.id for each in listed]
    found = {key.id: key for batch in lookup_batches(ids) for key in request.keys(api_keys.c.id.in_(batch))}
    request.look_up("customer_id", (key.customer_id for key in found.values()))
    return [found[id] for id in ids]


def _status(key: Key) -> Cell:
    status = key.status(now_ms())
    return Cell(display.label(status), tone="good" if status == "active" else "quiet")


def _creator(request: PageRequest, key: Key) -> str:
    """Of a key that a manager made. Only an admin is told which."""
    if not request.principal.is_among("admin"):
        return "You" if key.created_by == request.principal.id else "A manager"
    with request.ledger.db.read() as connection:
        rows = list_rows(connection, AuditFilters(action=create_key.action, object_id=key.id), 1)
    return f"{rows[0].actor}, a manager" if rows else "A manager"


def _limit(key: Key, customer: Customer, name: str, owner: str) -> Cell | str:
    """The key's own limit, and under it its customer's, which a request must pass too."""
    own, shared = _limit_text(key, name), _limit_text(customer, name)
    if not shared:
        return own or ("All" if name in ("models", "upstreams") else "No limit")
    together = "" if name in ("models", "upstreams", "max_output_tokens") else ", for all its keys together"
    whose = f"The {owner.lower()}'s limit"
    return Cell(own, note=f"{whose} is {shared}{together}") if own else Cell(shared, note=f"{whose}{together}")


def _limit_text(owner: Key | Customer, name: str) -> str:
    value = getattr(owner, name) or ()
    return display.count(value) if isinstance(value, int) else format_list(value)


def _notices(request: PageRequest, key: Key) -> list[Notice]:
    if not (request.principal.sees_costs or request.principal.is_manager) or key.revoked_at_ms is not None:
        return []
    warnings_of = key_warnings if request.principal.sees_costs else own_key_warnings
    with request.ledger.db.read() as connection:
        warnings = warnings_of(connection, request.ledger, key)
    return [Notice(text, "warn") for text in warnings]


def _fields(key: Key) -> list[Field]:
    expiry = "" if key.expires_at_ms is None else format_time(key.expires_at_ms)
    return [
        Field("name", "Name", key.name, required=True),
        Field("tags", "Tags", format_tag_list(key.tags), hint='Such as team=search, site="Graz, Austria".'),
        Field("models", "Models", format_list(key.models), hint="Such as gpt-5*, o3. Empty allows all."),
        Field("upstreams", "Upstreams", format_list(key.upstreams), hint="Empty allows all."),
        Field("expires_at", "Expires", expiry, hint="As 2030-01-31, or a time. Empty is never."),
        Field("requests_per_minute", "Requests a minute", str(key.requests_per_minute or ""), "decimal"),
        Field(
            "tokens_per_minute",
            "Tokens a minute",
            str(key.tokens_per_minute or ""),
            "decimal",
            hint="Input and output together.",
        ),
        Field("max_concurrent", "Requests at once", str(key.max_concurrent or ""), "decimal"),
        Field(
            "max_output_tokens",
            "Output tokens an answer",
            str(key.max_output_tokens or ""),
            "decimal",
            hint="Written into a request whose own maximum is higher or absent.",
        ),
    ]
