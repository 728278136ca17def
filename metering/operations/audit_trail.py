"""Writes one call's row of the audit log, in the first transaction that changes something.

A call that changes nothing therefore has no row, and no failure or kill can leave a change without one.
"""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import UNSET

from metering.accounts.access import Principal
from metering.audit import log
from metering.audit.log import Change, Fields, ObjectRef, Via
from metering.core.errors import Refusal
from metering.db import DatabaseUnavailable
from metering.db.observers import Writes
from metering.ledger.posting import Ledger

_LOCK_CLASS = 0x6175646F
# A field of one of these names puts the row in that object's history too.
_REFERENCES = {
    "customer_id": "customer",
    "key_id": "key",
    "plan_id": "plan",
    "webhook_id": "webhook",
    "invoice": "invoice",
    "corrects": "invoice",
}


def action_of(name: str) -> str:
    """What the audit log calls the operation of this name."""
    return name.replace(" ", ".")


class AuditTrail:
    def __init__(self, ledger: Ledger, principal: Principal, via: Via, name: str, arguments: Mapping[str, Any]) -> None:
        # It imports most of the program, which a command that only reads has no need of.
        from metering.operations.audit_subjects import subject_of

        self._ledger, self._principal, self._via = ledger, principal, via
        self._action, self._subject, self._arguments = action_of(name), subject_of(name), arguments
        self.before: object = None
        """An operation may set it to what its result takes the place of."""
        self.details: Fields = {}
        """An operation may add to `after` what its result does not say."""
        self.result: Any = UNSET
        self._stored: tuple[int, bool] | None = None
        """The row's id, and whether it has its result."""
        self._pending: tuple[int, bool] | None = None

    def after_begin(self, connection: sa.Connection) -> None:
        if self._stored:
            return
        self._writes = Writes(connection)
        if self._subject.read is None:
            return
        if connection.dialect.name == "postgresql":
            # Changes to one object take turns, so that each one's `before` is the last one's `after`.
            name = zlib.crc32(repr((self._subject.type, self._object_id)).encode()) % 2**31
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK_CLASS, name)))
        self.before = self._read(connection)

    def before_commit(self, connection: sa.Connection) -> None:
        self._pending = None
        if self._stored or not self._writes.any:
            return
        is_finished = self.result is not UNSET or self._subject.read is not None
        after = self._after(connection) if is_finished else None
        # A new secret is the one change that an object's fields need not show.
        if self._subject.read and after == self._before and not getattr(self.result, "secret", None):
            return
        id = log.append(connection, self._change())
        self._add_outcome(connection, id, after, is_finished)
        self._pending = id, is_finished

    def after_commit(self) -> None:
        self._stored = self._stored or self._pending

    def finish(self) -> None:
        """Adds the result of work that had committed before it was known."""
        if self._stored and not self._stored[1]:
            # The change is made, so its caller must hear of it even if this fails.
            with suppress(DatabaseUnavailable), self._ledger.db.write() as connection:
                self._add_outcome(connection, self._stored[0], self._after(connection), True)

    def _add_outcome(self, connection: sa.Connection, id: int, after: Fields | None, is_finished: bool) -> None:
        if is_finished:
            log.add_result(connection, id, after)
        log.add_to_histories(connection, id, self._objects(after))

    def _change(self) -> Change:
        who = self._principal
        return Change(
            actor=who.name,
            actor_id=who.id,
            role=who.role,
            via=self._via,
            action=self._action,
            object_type=self._subject.type,
            object_id=self._object_id,
            parameters=self._parameters,
            before=self._before,
        )

    @property
    def _before(self) -> Fields | None:
        return None if self.before is None else self._fields(self.before)

    @property
    def _object_id(self) -> str | None:
        id = self._subject.id_of(self._arguments, None if self.result is UNSET else self.result)
        return None if id is None else str(id)

    @property
    def _parameters(self) -> Fields:
        """The arguments that are text or numbers, and the fields of the body that are not at their defaults."""
        given = {name: value for name, value in self._arguments.items() if isinstance(value, str | int) and value}
        if body := self._arguments.get("body"):
            for field in msgspec.structs.fields(body):
                if (value := getattr(body, field.name)) != field.default and value != {}:
                    given[field.encode_name] = value
        return self._fields({name: value for name, value in given.items() if name not in self._subject.omits})

    def _read(self, connection: sa.Connection) -> Fields | None:
        assert self._subject.read
        try:
            return self._fields(self._subject.read(self._ledger, connection, self._arguments))
        except Refusal:  # It does not exist, or no longer does.
            return None

    def _after(self, connection: sa.Connection) -> Fields | None:
        after = self._read(connection) if self._subject.read else self._fields(self._subject.summary(self.result) or {})
        return None if after is None else after | self._fields(self.details)

    def _fields(self, value: object) -> Fields:
        return {name: item for name, item in msgspec.to_builtins(value).items() if name not in self._subject.omits}

    def _objects(self, after: Fields | None) -> Iterator[ObjectRef]:
        if (id := self._object_id) is not None:
            yield self._subject.type, id
        for fields in (self._parameters, self._before or {}, after or {}):
            yield from ((kind, fields[name]) for name, kind in _REFERENCES.items() if isinstance(fields.get(name), str))
        if self.result is not UNSET:
            yield from ((kind, str(id)) for kind, id in self._subject.related(self.result, self.details))
