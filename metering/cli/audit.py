"""Commands for the audit log."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from metering.api import audit as endpoints
from metering.api.routing import Call
from metering.audit import export
from metering.audit.differences import summary_of
from metering.audit.log import AuditFilters, AuditRow, list_rows
from metering.audit.query import AuditQuery
from metering.cli.exports import exporting
from metering.cli.generated import generate_reader
from metering.cli.shell import Shell
from metering.db import Database
from metering.operations.audit_filters import filters_of


class Latest(AuditQuery, frozen=True):
    last: Annotated[int, Meta(ge=1, le=100_000, description="How many of the latest rows to print.")] = 100


class ToFile(AuditQuery, frozen=True):
    output: Annotated[str, Meta(description="A file. By default stdout.")] | None = None


def _latest(call: Call, query: Latest) -> list[AuditRow]:
    """List the latest changes, oldest first."""
    filters = filters_of(call.ledger, query)
    with call.ledger.db.read() as connection:
        return list_rows(connection, filters, query.last, newest_first=True)[::-1]


def _show(shell: Shell, rows: list[AuditRow]) -> None:
    if shell.json or not rows:
        return shell.show(rows)
    cells = [[row.id, row.at, row.actor, row.via, row.action, row.object_id, summary_of(row)] for row in rows]
    return shell.table(["id", "at", "actor", "via", "action", "object_id", "change"], cells)


def _declare_export(
    name: str, description: str, pieces_of: Callable[[Database, AuditFilters], Iterator[bytes]]
) -> None:
    def read(call: Call, query: ToFile) -> ToFile:
        return query

    def export_to_file(shell: Shell, query: ToFile) -> None:
        with exporting(shell, name, None if query.output is None else Path(query.output)) as write:
            write(pieces_of(shell.ledger.db, filters_of(shell.ledger, query)))

    read.__doc__ = description
    generate_reader(f"export {name}", read, show=export_to_file)


generate_reader("audit list", _latest, show=_show)
generate_reader("audit show", endpoints.get_audit)
_declare_export("audit.csv", "The audit log as CSV.", export.as_csv)
_declare_export("audit.jsonl", "The audit log as JSON Lines.", export.as_json_lines)
