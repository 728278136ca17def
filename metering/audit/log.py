"""Appends to the audit log, and reads it."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from metering.audit.redaction import redacted
from metering.audit.tables import audit_log, audit_objects, audit_results
from metering.core.config import lower_ascii
from metering.core.errors import NotFound
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.core.views import view_from
from metering.db import upsert

Via = Literal["api", "cli", "dashboard"]
Fields = dict[str, Any]
ObjectRef = tuple[str, str]
"""An object's type and its id."""

_LOCK_CLASS = 0x61756469
_MAX_ID_CHARS = 1_024


class Change(msgspec.Struct, frozen=True, kw_only=True):
    actor: str
    actor_id: str | None
    role: str
    via: Via
    action: str
    object_type: str
    object_id: str | None
    parameters: Fields
    before: Fields | None


class AuditRow(msgspec.Struct, frozen=True, kw_only=True):
    """`before` is null for what is new, and `after` for what is deleted. `parameters` are what the caller gave.

    `finished` is false, and `after` null, for work in batches that is still running or was cut short.
    """

    id: int
    at: str
    actor: str
    actor_id: str | None
    role: str
    via: Via
    action: str
    object_type: str
    object_id: str | None
    parameters: Fields
    before: Fields | None
    after: Fields | None
    finished: bool


class AuditFilters(msgspec.Struct, frozen=True, kw_only=True):
    from_ms: int | None = None
    to_ms: int | None = None
    actor: str | None = None
    via: str | None = None
    action: str | None = None
    object_type: str | None = None
    object_id: str | None = None
    history_of: ObjectRef | None = None


def append(connection: sa.Connection, change: Change) -> int:
    """Gives the row's id. It locks the log until the commit, so call it last."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK_CLASS, 0)))
    id = (connection.scalar(sa.select(sa.func.max(audit_log.c.id))) or 0) + 1
    values = msgspec.structs.asdict(change) | {
        name: redacted(getattr(change, name)) for name in ("parameters", "before")
    }
    connection.execute(audit_log.insert().values(id=id, at_ms=now_ms(), **values))
    return id


def add_result(connection: sa.Connection, id: int, after: Fields | None) -> None:
    connection.execute(audit_results.insert().values(audit_id=id, after=redacted(after)))


def add_to_histories(connection: sa.Connection, id: int, objects: Iterable[ObjectRef]) -> None:
    if rows := [{"object_type": kind, "object_id": name, "audit_id": id} for kind, name in set(objects)]:
        connection.execute(upsert(connection, audit_objects).on_conflict_do_nothing(), rows)


def list_rows(
    connection: sa.Connection,
    filters: AuditFilters,
    limit: int,
    cursor: int | None = None,
    *,
    newest_first: bool = False,
) -> list[AuditRow]:
    """`cursor` is the id of the last row of the page before."""
    id, where = audit_log.c.id, _conditions(filters)
    if cursor is not None:
        where.append(id < cursor if newest_first else id > cursor)
    return _read(connection, _ROWS.where(*where).order_by(id.desc() if newest_first else id).limit(limit))


def get_row(connection: sa.Connection, id: int) -> AuditRow:
    if 0 < id < 2**63 and (found := _read(connection, _ROWS.where(audit_log.c.id == id))):
        return found[0]
    raise NotFound(f"The audit log has no row {id}.")


_ROWS = sa.select(audit_log, audit_results.c.after, audit_results.c.audit_id.is_not(None).label("finished")).outerjoin(
    audit_results
)


def _read(connection: sa.Connection, query: sa.Executable) -> list[AuditRow]:
    return [view_from(AuditRow, row) for row in connection.execute(query)]


def _conditions(filters: AuditFilters) -> list[sa.ColumnElement[bool]]:
    log, where = audit_log.c, []
    if filters.from_ms is not None:
        where.append(log.at_ms >= filters.from_ms)
    if filters.to_ms is not None:
        where.append(log.at_ms < filters.to_ms)
    if filters.actor is not None:
        actor = _checked(filters.actor, "actor")
        # An email address is stored in lower case.
        where.append(log.actor.in_([actor, lower_ascii(actor)]) | (log.actor_id == actor))
    for name in ("via", "action", "object_type", "object_id"):
        if (value := getattr(filters, name)) is not None:
            where.append(log[name] == _checked(value, name))
    if filters.history_of is not None:
        kind, id = (_checked(part, "history_of") for part in filters.history_of)
        where.append(log.id.in_(sa.select(audit_objects.c.audit_id).filter_by(object_type=kind, object_id=id)))
    return where


def _checked(value: str, field: str) -> str:
    return check_text(value, field, max_chars=_MAX_ID_CHARS)
