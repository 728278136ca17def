"""API keys. A secret is shown once, on the page after the form that made it."""

from metering.accounts.keys import Key, no_such_key
from metering.core.times import format_time, now_ms
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Facts, Field, Form, Link, Page, Table
from metering.dashboard.page_request import PageRequest, number, url
from metering.dashboard.pages.budgets import budget_table
from metering.dashboard.routing import screen
from metering.ledger.rollups.figures import Figures
from metering.operations.keys import create_key, revoke_key, rotate_key, update_key


@screen("/keys", "token")
def keys(request: PageRequest) -> Page:
    name, *rest = _fields(Key(id="", name=""))
    owner = Field("customer_id", "Customer", "default", choices=request.customer_choices)
    new = Form("New key", [name, owner, *rest], {"create": "Create key"})
    return Page("Keys", [new, key_table(request, "All keys")])


@screen("/keys/{id}", "any")
def key(request: PageRequest, id: str) -> Page:
    if (found := request.keys.get(id)) is None:
        raise no_such_key()
    facts: dict[str, Cell | str | None] = {
        "Customer": request.customer(found.customer_id),
        "Secret": Cell(found.hint, code=True),
        "Tags": _tags(found),
        "Created": request.day(found.created_at_ms),
        "Revoked": None if found.revoked_at_ms is None else request.day(found.revoked_at_ms),
    }
    limits = {
        "Models": ", ".join(found.models) or "All",
        "Upstreams": ", ".join(found.upstreams) or "All",
        "Requests a minute": display.count(found.requests_per_minute) if found.requests_per_minute else "No limit",
        "Requests at once": display.count(found.max_concurrent) if found.max_concurrent else "No limit",
        "Output tokens an answer": display.count(found.max_output_tokens) if found.max_output_tokens else "No limit",
        "Expires": "Never" if found.expires_at_ms is None else display.moment(found.expires_at_ms, request.zone),
    }
    rotation = "The old secret stops working at once. The key keeps its history and its budgets."
    revocation = "It stops working at once and for good. Its history stays."
    forms = [
        Form("Edit key", _fields(found), {"update": "Save"}),
        Form("Replace the secret", [], {"rotate": "Replace the secret"}, rotation, is_final=True, span="half"),
        Form("Revoke", [], {"revoke": "Revoke this key"}, revocation, is_final=True, span="half"),
    ]
    blocks = [
        Facts("Details", facts, span="half"),
        Facts("Limits", limits, span="half"),
        budget_table(request, "Budgets", key_id=id),
        *(forms if found.revoked_at_ms is None else []),
    ]
    links = [Link("Usage", url(key_id=id)), Link("Requests", url("requests", key_id=id))]
    parent = Link("Keys", url("keys")) if request.principal.is_among(keys.audience) else None
    return Page(found.name, blocks, found.id, links, parent, _status(found))


keys.runs("create", create_key, "Created the key “{name}”.")
key.runs("update", update_key, "Saved. Past requests keep the tags that they had.")
key.runs("rotate", rotate_key, "The key has a new secret.")
key.runs("revoke", revoke_key, "Revoked the key “{name}”.")


def key_table(request: PageRequest, title: str, customer_id: str | None = None) -> Table:
    spent, rows = request.this_month_by("key_id"), []
    for each in reversed(request.keys.values()):
        if customer_id in (None, each.customer_id):
            figures, href = spent.get(each.id, Figures()), url("requests", key_id=each.id, period=request.this_month)
            names = (
                request.key(each.id),
                request.customer(each.customer_id),
                Cell(each.hint, code=True),
                Cell(_tags(each)),
            )
            rows.append(
                [*names, _status(each), number(figures.requests, href), request.amount(figures.amount_nanos, href)]
            )
    headings = ["Key", "Customer", "Secret", "Tags", "Status", "#Requests", "#This month"]
    return Table("keys", title, headings, rows, "No keys yet.")


def _status(key: Key) -> Cell:
    status = key.status(now_ms())
    return Cell(display.label(status), tone="good" if status == "active" else "quiet")


def _tags(key: Key) -> str:
    return ", ".join(f"{name}={value}" for name, value in key.tags.items())


def _fields(key: Key) -> list[Field]:
    expiry = "" if key.expires_at_ms is None else format_time(key.expires_at_ms)
    return [
        Field("name", "Name", key.name, required=True),
        Field("tags", "Tags", _tags(key), hint="Such as team=search, env=prod."),
        Field("models", "Models", ", ".join(key.models), hint="Such as gpt-5*, o3. Empty allows all."),
        Field("upstreams", "Upstreams", ", ".join(key.upstreams), hint="Empty allows all."),
        Field("expires_at", "Expires", expiry, hint="As 2030-01-31, or a time. Empty is never."),
        Field("requests_per_minute", "Requests a minute", str(key.requests_per_minute or ""), "decimal"),
        Field("max_concurrent", "Requests at once", str(key.max_concurrent or ""), "decimal"),
        Field(
            "max_output_tokens",
            "Output tokens an answer",
            str(key.max_output_tokens or ""),
            "decimal",
            hint="Written into a request whose own maximum is higher or absent.",
        ),
    ]
