"""From a page to HTML, or to one of its tables as CSV."""

import re
import secrets
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace
from starlette.responses import HTMLResponse, Response

from metering.api.downloads import download
from metering.core.errors import NotFound, Refusal
from metering.dashboard import MADE_UP_MARKER, edits
from metering.dashboard.audit_blocks import history_block
from metering.dashboard.blocks import Block, Form, Link, Notice, Page, Table
from metering.dashboard.confirmation import Confirmation
from metering.dashboard.form_data import FORM_ID, FormData, carrying
from metering.dashboard.page_request import PageRequest
from metering.dashboard.routing import Screen, declared
from metering.dashboard.session import ROOT, Flash, Session
from metering.ledger.posting import Ledger
from metering.tabular.writer import CONTENT_TYPE

if TYPE_CHECKING:
    import jinja2

_MENU = {
    "Reports": {"": "Overview", "/usage": "Usage", "/requests": "Requests", "/refusals": "Refusals"},
    "Billing": {
        "/periods": "Month end",
        "/invoices": "Invoices",
        "/receivables": "Receivables",
        "/payments": "Payments",
        "/plans": "Plans",
        "/prices": "Prices",
        "/catalogue": "List prices",
        "/events": "Import events",
    },
    "Accounts": {
        "/customers": "Customers",
        "/keys": "Keys",
        "/budgets": "Budgets",
        "/tokens": "Tokens",
        "/sessions": "Sessions",
    },
    "Settings": {"/seller": "Seller", "/webhooks": "Webhooks", "/archives": "Archives", "/audit": "Audit log"},
}


class Refused(msgspec.Struct, frozen=True):
    """A form that was sent and turned down, or with no refusal one that the visitor went back to."""

    form: FormData
    refusal: Refusal | None = None

    def is_of(self, form: Form) -> bool:
        return self.form.text("do") in form.buttons

    @property
    def message(self) -> str:
        return self.refusal.message if self.refusal else ""

    @property
    def field(self) -> str:
        """Messages begin with the name of the field that they are about."""
        return re.split(r"[ :]", self.message)[0]

    def as_sent(self, form: Form) -> Form:
        """The form with what was typed, and with its files, which a browser does not let a page put back."""
        fields = []
        for field in form.fields:
            if field.kind == "files" and self.form.files and len(form.fields) > 1:
                names = ", ".join(name for name, _ in self.form.files)
                fields.append(replace(field, required=False, hint=f"Unless you choose again, these are kept: {names}"))
                fields.append(carrying(self.form.files))
            elif field.kind == "hidden" or field.name in self.form.untouched:
                fields.append(field)
            else:
                fields.append(replace(field, value=self.form.fields.get(field.name, "")))
        return replace(form, fields=fields)

    def message_in(self, form: Form) -> str:
        label = next((field.label for field in form.fields if field.name == self.field), "")
        return label + self.message.removeprefix(self.field) if label else self.message


def render_page(
    screen: Screen,
    request: PageRequest,
    session: Session,
    page: Page,
    flash: Flash | None = None,
    refused: Refused | None = None,
    *,
    offers_forms: bool = True,
) -> Response:
    is_confirmation = any(isinstance(block, Confirmation) for block in page.blocks)
    is_whole = offers_forms and not is_confirmation
    history = history_block(request, screen.path) if is_whole else None
    if name := request.get("csv"):
        for block in [*page.blocks, history]:
            if isinstance(block, Table) and block.name == name:
                return download(block.csv(), CONTENT_TYPE, f"{block.name}.csv")
        raise NotFound(f'This page has no table "{name[:40]}".')
    generated = screen.generated_forms() if is_whole else []
    page = replace(page, blocks=list(_offered(screen, request, [*page.blocks, *generated, history])))
    flash = flash or Flash()
    for notice in (block for block in page.blocks if isinstance(block, Notice)):
        flash = replace(flash, warning=flash.warning.replace(notice.text, "").strip())
    has_its_form = refused and any(isinstance(block, Form) and refused.is_of(block) for block in page.blocks)
    return render(
        request.ledger,
        "page.html",
        refused.refusal.status if refused and refused.refusal else page.status,
        request=request,
        page=page,
        menu=_menu(request),
        csrf_token=session.csrf_token,
        hidden_fields=partial(_hidden_fields, session),
        flash=flash,
        refused=refused,
        problem=refused.message if refused and not has_its_form else "",
    )


def render(ledger: Ledger, template: str, status: int, **values: Any) -> Response:
    made_up = Path(ledger.config.data_dir, MADE_UP_MARKER).exists()
    return HTMLResponse(_templates().get_template(template).render(root=ROOT, made_up=made_up, **values), status)


def _offered(screen: Screen, request: PageRequest, blocks: list[Block | None]) -> Iterator[Block]:
    """The page's blocks, without the buttons that the visitor may not use, or forms that have none left."""
    allowed = {name for name, (audience, _) in screen.actions.items() if request.principal.is_among(audience)}
    for block in filter(None, blocks):
        if not isinstance(block, Form):
            yield block
        elif buttons := {name: text for name, text in block.buttons.items() if name in allowed}:
            yield replace(block, buttons=buttons)


def _hidden_fields(session: Session, form: Form) -> dict[str, str]:
    fields = {"csrf_token": session.csrf_token, FORM_ID: secrets.token_urlsafe(16)}
    return fields | ({edits.SHOWN: msgspec.json.encode(edits.values_of(form)).decode()} if form.edits else {})


def _menu(request: PageRequest) -> dict[str, list[Link]]:
    section = "".join(re.findall(r"/[^/]*", request.path)[1:2])
    section = {"/exports": "/periods", "/invoice-lines": "/invoices", "/bank-import": "/payments"}.get(section, section)
    is_customer = request.principal.customer_id is not None
    return {
        group: [
            Link("Your account" if is_customer and path == "/customers" else text, ROOT + path, path == section)
            for path, text in items.items()
            if request.principal.is_among(declared[path].audience)
        ]
        for group, items in _MENU.items()
    }


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("metering.dashboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
