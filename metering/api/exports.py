"""Endpoints that export entries."""

from starlette.responses import Response

from metering.api.downloads import download
from metering.api.entries import filters_of
from metering.api.routing import Call, Endpoints
from metering.reports.exports import CONTENT_TYPES, ExportName, export_entries
from metering.reports.query import FilterQuery

endpoints = Endpoints()


@endpoints.get("/exports/entries.csv", "any", media=["text/csv"])
def export_entries_as_csv(call: Call, query: FilterQuery) -> Response:
    """Export entries as CSV."""
    return _export(call, query, "entries.csv")


@endpoints.get("/exports/entries.jsonl", "any", media=[CONTENT_TYPES["entries.jsonl"]])
def export_entries_as_json_lines(call: Call, query: FilterQuery) -> Response:
    """Export entries as JSON Lines."""
    return _export(call, query, "entries.jsonl")


@endpoints.get("/exports/entries.parquet", "any", media=[CONTENT_TYPES["entries.parquet"]])
def export_entries_as_parquet(call: Call, query: FilterQuery) -> Response:
    """Export entries as Parquet, which needs the `parquet` extra."""
    return _export(call, query, "entries.parquet")


def _export(call: Call, query: FilterQuery, name: ExportName) -> Response:
    filters, principal = filters_of(call, query), call.principal
    pieces = export_entries(call.ledger, name, filters, costs=principal.sees_costs, principal=principal)
    return download(pieces, CONTENT_TYPES[name], name)
