"""The audit log: who changed what."""

from msgspec.structs import replace
from starlette.responses import Response

from metering.api.downloads import download
from metering.api.routing import Paging
from metering.audit import export
from metering.audit.differences import UNFINISHED, changed_fields
from metering.audit.log import AuditFilters, AuditRow, get_row, list_rows
from metering.audit.query import AuditQuery
from metering.core.errors import Invalid
from metering.core.phrases import as_text
from metering.core.times import bounds, format_time, parse_time
from metering.dashboard import display
from metering.dashboard.audit_blocks import HEADINGS, VIAS, audit_rows, object_cell, when
from metering.dashboard.blocks import Block, Cell, Facts, Field, Link, Notice, Page, Search, Table
from metering.dashboard.page_request import PageRequest, row_id, url
from metering.dashboard.routing import screen
from metering.operations.audit_filters import filters_of
from metering.operations.inputs import fields_of, read_typed
from metering.operations.runner import all_operations
from metering.tabular.writer import CONTENT_TYPE

PAGE_SIZE = 50

_WITHOUT_FIELD = {"to": "Until", "object_type": "Type", "history_of": "History of"}


@screen("/audit", "admin")
def audit(request: PageRequest) -> Page | Response:
    try:
        filters = _filters(request)
    except Invalid as refusal:
        return Page("Audit log", [Notice(refusal.message, "bad"), _bar(request)], status=refusal.status)
    if request.get("csv"):
        return download(export.as_csv(request.ledger.db, filters), CONTENT_TYPE, "audit.csv")
    cursor = Paging(request.get("cursor")).after_number
    with request.ledger.db.read() as connection:
        found = list_rows(connection, filters, PAGE_SIZE + 1, cursor, newest_first=True)
    links = [Link("Newest", request.here(cursor=None))] if cursor else []
    links += [Link("Older", request.here(cursor=found[PAGE_SIZE - 1].id))] if len(found) > PAGE_SIZE else []
    empty = "Nothing has been changed yet." if filters == AuditFilters() else "No change matches these filters."
    table = Table("audit", "Newest first", HEADINGS, audit_rows(request, found[:PAGE_SIZE]), empty, links=links)
    return Page("Audit log", [_bar(request), table], "Every change, by the dashboard, the API or the command line")


@screen("/audit/{id}", "admin")
def change(request: PageRequest, id: str) -> Page:
    with request.ledger.db.read() as connection:
        row = get_row(connection, row_id(id))
    facts: dict[str, Cell | str | None] = {
        "When": when(request, row),
        "Who": Cell(row.actor, url("audit", actor=row.actor_id or row.actor)),
        "Their id": Cell(row.actor_id, code=True) if row.actor_id else None,
        "Role": display.label(row.role),
        "Via": VIAS[row.via],
        "Object": object_cell(request, row),
    }
    given = {name: as_text(value) or "none" for name, value in row.parameters.items()}
    blocks: list[Block | None] = [
        None if row.finished else Notice(UNFINISHED, "warn"),
        Facts("Details", facts, span="half"),
        Facts("What was given", given, span="half") if given else None,
        _fields(row) if row.finished else None,
    ]
    return Page(row.action, blocks, f"Row {row.id:,} of the audit log", parent=Link("Audit log", url("audit")))


def _fields(row: AuditRow) -> Table:
    sides = {"Before": row.before, "After": row.after}
    shown = {heading: fields for heading, fields in sides.items() if fields is not None}
    rows: list[list[Cell | str]] = [
        [Cell(name, code=True), *(as_text(fields.get(name)) or display.NOTHING for fields in shown.values())]
        for name in changed_fields(row)
    ]
    return Table(
        "fields", "What changed", ["Field", *shown], rows, "No field that the log keeps. A secret is not kept."
    )


def _filters(request: PageRequest) -> AuditFilters:
    typed = {field.name: value for field in fields_of(AuditQuery) if (value := request.get(field.name))}
    if through := request.get("through"):
        typed["to"] = format_time(bounds("day", parse_time(through, "through", request.zone), request.zone)[1])
    return filters_of(request.ledger, read_typed(AuditQuery, typed))


def _bar(request: PageRequest) -> Search:
    actions = {action: action for action in sorted(each.action for each in all_operations())}
    fields = [
        Field("from", "From", kind="date"),
        Field("through", "Through", kind="date"),
        Field("actor", "Who"),
        Field("via", "Via", choices={"": "All", **VIAS}),
        Field("action", "Action", choices={"": "All", **actions}),
        Field("object_id", "Object's id"),
        *(Field(name, kind="hidden") for name in _WITHOUT_FIELD),
    ]
    chips = [
        Link(f"{label}: {value}", request.here(**{name: None, "cursor": None}))
        for name, label in _WITHOUT_FIELD.items()
        if (value := request.get(name))
    ]
    return Search([replace(field, value=request.get(field.name) or "") for field in fields], chips=chips)
