"""Endpoints for the audit log."""

from typing import Annotated, Literal

from msgspec import Meta
from starlette.responses import Response

from metering.api.downloads import download
from metering.api.routing import MAX_PAGE, Call, Endpoints, Page, Paging
from metering.audit import export
from metering.audit.log import AuditRow, get_row, list_rows
from metering.audit.query import AuditQuery
from metering.operations.audit_filters import filters_of
from metering.reports.exports import CONTENT_TYPES

endpoints = Endpoints()


class AuditPageQuery(AuditQuery, frozen=True):
    cursor: Annotated[str, Meta(description="The `next_cursor` of the page before.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100
    order: Annotated[Literal["asc", "desc"], Meta(description="`desc` puts the newest first.")] = "asc"


@endpoints.get("/audit", "admin")
def list_audit(call: Call, query: AuditPageQuery) -> Page[AuditRow]:
    """List who changed what, oldest first."""
    filters, newest_first = filters_of(call.ledger, query), query.order == "desc"
    paging = Paging(query.cursor, query.limit)
    with call.ledger.db.read() as connection:
        found = list_rows(connection, filters, paging.limit + 1, paging.after_number, newest_first=newest_first)
    return paging.page(found, lambda row: row.id)


@endpoints.get("/audit/{id}", "admin")
def get_audit(call: Call, id: int) -> AuditRow:
    """Show one change, with what was there before and after."""
    with call.ledger.db.read() as connection:
        return get_row(connection, id)


@endpoints.get("/exports/audit.csv", "admin", media=["text/csv"])
def export_audit_as_csv(call: Call, query: AuditQuery) -> Response:
    """Export the audit log as CSV."""
    pieces = export.as_csv(call.ledger.db, filters_of(call.ledger, query))
    return download(pieces, CONTENT_TYPES["entries.csv"], "audit.csv")


@endpoints.get("/exports/audit.jsonl", "admin", media=[CONTENT_TYPES["entries.jsonl"]])
def export_audit_as_json_lines(call: Call, query: AuditQuery) -> Response:
    """Export the audit log as JSON Lines."""
    pieces = export.as_json_lines(call.ledger.db, filters_of(call.ledger, query))
    return download(pieces, CONTENT_TYPES["entries.jsonl"], "audit.jsonl")
