"""Rows of the audit log as a table, and the history that an admin finds at the end of an object's page."""

from collections.abc import Sequence

from metering.audit.differences import summary_of
from metering.audit.log import AuditFilters, AuditRow, list_rows
from metering.core.times import parse_time
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Link, Row
from metering.dashboard.folded import Folded
from metering.dashboard.page_request import PageRequest, url

HEADINGS = ["When", "Who", "Action", "Object", "Change"]
VIAS = {"api": "API", "cli": "Command line", "dashboard": "Dashboard"}

_LATEST = 10
# The type of the object that a page shows. One with no parameter in its path shows all of that type.
_PAGES = {
    "/customers/{id}": "customer",
    "/keys/{id}": "key",
    "/budgets/{id}": "budget",
    "/plans/{id}": "plan",
    "/invoices/{number}": "invoice",
    "/payments/{id}": "payment",
    "/periods/{month}": "period",
    "/webhooks/{id}": "webhook",
    "/requests/{id}": "entry",
    "/prices": "price",
    "/catalogue": "catalogue",
    "/seller": "seller",
    "/tokens": "token",
    "/sessions": "session",
    "/budgets": "budget",
    "/webhooks": "webhook",
}
_SECTIONS = {kind: path.split("/")[1] for path, kind in _PAGES.items() if "{" in path}


def history_block(request: PageRequest, path: str) -> Folded | None:
    """None if the page has no history, or its visitor may not read the audit log."""
    if path not in _PAGES or not request.principal.is_among("admin"):
        return None
    kind, id = _PAGES[path], next(iter(request.path_parameters.values()), None)
    filters = AuditFilters(history_of=(kind, id)) if id else AuditFilters(object_type=kind)
    with request.ledger.db.read() as connection:
        found = list_rows(connection, filters, _LATEST + 1, newest_first=True)
    if not found:
        return None
    everything = url("audit", history_of=f"{kind}:{id}") if id else url("audit", object_type=kind)
    return Folded(
        "changes",
        f"The latest {_LATEST}" if len(found) > _LATEST else "Newest first",
        HEADINGS,
        audit_rows(request, found[:_LATEST]),
        links=[Link("All in the audit log", everything)],
        summary=f"Changes: last by {found[0].actor}, {when(request, found[0]).text}",
    )


def audit_rows(request: PageRequest, rows: Sequence[AuditRow]) -> list[Row]:
    return [
        [
            when(request, row),
            Cell(row.actor, url("audit", actor=row.actor), note=VIAS[row.via]),
            Cell(row.action, url("audit", row.id), code=True),
            object_cell(request, row),
            Cell(summary_of(row)),
        ]
        for row in rows
    ]


def when(request: PageRequest, row: AuditRow) -> Cell:
    return Cell(display.moment(parse_time(row.at, "at"), request.zone), exact=row.at)


def object_cell(request: PageRequest, row: AuditRow) -> Cell:
    """It leads to the object's page, or to its history if it has none or can be deleted."""
    kind, id, label = row.object_type, row.object_id, display.label(row.object_type)
    if id is None:
        return Cell(label)
    has_page = kind in _SECTIONS and kind not in ("budget", "webhook")
    href = url(_SECTIONS[kind], id) if has_page else url("audit", history_of=f"{kind}:{id}")
    fields = row.after or row.before or {}
    if kind == "price":
        return Cell(f"{fields.get('model')} ({fields.get('side')})", href, id, f"{label} {id}")
    return Cell(fields.get("name") or id, href, id, label)
