"""Reads and writes the record of attempts."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict

from metering.core.times import now_ms
from metering.db import Database, upsert
from metering.db.observers import observed_by
from metering.integrations.mail.tables import mail_attempts, mail_results

AttemptStatus = Literal["failed", "sending", "sent", "unknown"]
Status = Literal["failed", "sending", "sent", "unknown", "unsent"]

_RANKED: tuple[Status, ...] = ("sending", "sent", "unknown", "failed")

INTERRUPTED = "The sending was interrupted before its result was recorded, so the mail may have been delivered."


class Attempt(msgspec.Struct, frozen=True, kw_only=True):
    number: str
    attempt: int
    id: str | None = None
    """The caller's own. It comes again after an attempt that failed."""
    started_at_ms: int
    expires_at_ms: int
    """If it has no result by then, its sender has died."""
    recipient: str | None = None
    message_id: str | None = None
    attachments: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    status: AttemptStatus = "sending"
    problem: str | None = None


def status_of(attempts: Sequence[Attempt]) -> Status:
    """A document's. A failure does not undo an earlier mail that has, or may have, arrived."""
    found = {each.status for each in attempts}
    return next((status for status in _RANKED if status in found), "unsent")


def stored_status(number: sa.ColumnElement[str]) -> sa.ScalarSelect[Any]:
    """`status_of` the document with this number, but null if it has no attempt."""
    best = sa.func.min(sa.case({name: place for place, name in enumerate(_RANKED)}, value=_status()))
    query = sa.select(sa.case(dict(enumerate(_RANKED)), value=best)).select_from(mail_attempts.outerjoin(mail_results))
    return query.where(mail_attempts.c.number == number).scalar_subquery()


def _is_lost() -> sa.ColumnElement[bool]:
    return mail_results.c.status.is_(None) & (mail_attempts.c.expires_at_ms < now_ms())


def _status() -> sa.ColumnElement[str]:
    return sa.case((_is_lost(), "unknown"), else_=sa.func.coalesce(mail_results.c.status, "sending"))


def list_attempts(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> list[Attempt]:
    """Each document's are in order."""
    status = _status().label("status")
    problem = sa.case((_is_lost(), INTERRUPTED), else_=mail_results.c.problem).label("problem")
    query = sa.select(mail_attempts, status, problem).select_from(mail_attempts.outerjoin(mail_results))
    rows = connection.execute(query.where(*where).order_by(mail_attempts.c.number, mail_attempts.c.attempt))
    return msgspec.convert(rows.all(), list[Attempt], from_attributes=True)


def begin(db: Database, attempt: Attempt) -> bool:
    """False if another sender has begun an attempt of that number."""
    values = {name: value for name, value in asdict(attempt).items() if name in mail_attempts.c}
    with observed_by(None), db.write() as connection:
        insert = upsert(connection, mail_attempts).values(values).on_conflict_do_nothing()
        return connection.scalar(insert.returning(mail_attempts.c.attempt)) is not None


def finish(db: Database, attempt: Attempt) -> None:
    values = {name: value for name, value in asdict(attempt).items() if name in mail_results.c}
    # Only a mail that has, or may have, gone out is a change for the audit log.
    with observed_by(None) if attempt.status == "failed" else nullcontext(), db.write() as connection:
        connection.execute(mail_results.insert().values(values))
