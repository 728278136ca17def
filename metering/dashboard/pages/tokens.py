"""Tokens, by which people sign in."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from metering.accounts.tokens import Token, list_tokens
from metering.core.times import now_ms
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Field, Form, Page, Row, Rows, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import PageRequest, Unconfirmed
from metering.dashboard.routing import Done, screen
from metering.operations.tokens import create_token, own_token_warnings, revoke_token

_HEADINGS = ["Token", "Role", "Sees", "Secret", "Created", "Expires", "Status"]


@screen("/tokens", "admin")
def tokens(request: PageRequest) -> Page:
    with request.ledger.db.read() as connection:
        found = list_tokens(connection)[::-1]

    def text_of(token: Token) -> str:
        return (
            f"{token.searched_text()} {request.name_of('customer_id', token.customer_id) if token.customer_id else ''}"
        )

    rows = Rows(found, text_of, partial(_rows, request))
    fields = [
        Field("name", "Name", required=True),
        Field(
            "role",
            "Role",
            choices={"reader": "Reader", "manager": "Manager", "admin": "Admin"},
            hint="A manager looks after one customer's keys and budgets.",
        ),
        Field(
            "customer_id",
            "Sees",
            choices={"": "All customers"} | request.customer_choices,
            hint="Without a customer, it sees them all, and your costs.",
        ),
        Field("expires_at", "Expires", kind="date", hint="It is refused from the start of this day. Empty for never."),
    ]
    active = {"": "Choose one"} | {
        each.id: f"{each.name} ({each.hint}){', yours' * (each.id == request.principal.token_id)}"
        for each in found
        if each.status(now_ms()) == "active"
    }
    which = Field("token_id", "Token", choices=active, required=True)
    blocks = [
        Form("New token", fields, {"create": "Create token"}, "A token of one customer sees no cost or margin."),
        Table("tokens", "All tokens", _HEADINGS, rows, "No tokens yet."),
        Form("Revoke a token", [which], {"revoke": "Revoke"}, "Whoever uses it is signed out.", is_final=True),
    ]
    return Page("Tokens", blocks, "For the dashboard and the API. The proxy takes keys only.")


tokens.runs("create", create_token, "Created the token “{name}”.")


@tokens.action("revoke")
def revoke(request: PageRequest, form: FormData) -> Done:
    id = form.text("token_id")
    try:
        return Done(f"Revoked the token “{request.run(revoke_token, id).result.name}”.")
    except Unconfirmed as asked:  # A preview is not told who asks for it.
        warnings = own_token_warnings(request.principal, id) + asked.preview.warnings
        raise Unconfirmed(replace(asked.preview, warnings=warnings)) from None


def _rows(request: PageRequest, shown: Sequence[Token]) -> list[Row]:
    return [
        [
            Cell(each.name, note="You are signed in with it" if each.id == request.principal.token_id else ""),
            Cell(display.label(each.role)),
            request.customer(each.customer_id) if each.customer_id else Cell("All customers"),
            Cell(each.hint, code=True),
            request.day(each.created_at_ms),
            request.day(each.expires_at_ms),
            _status(each),
        ]
        for each in shown
    ]


def _status(token: Token) -> Cell:
    status = token.status(now_ms())
    return Cell(display.label(status), tone="good" if status == "active" else "quiet")
