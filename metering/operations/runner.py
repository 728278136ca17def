'''Declares operations, and runs them.

    @operation("keys update", "PATCH /keys/{id}")
    def update_key(context: Context, id: str, body: KeyChange) -> KeyView:
        """Change a key."""

The name is also the command's, and the route is the API's. `body` is a Struct, and any other parameter is a part of the
route's path and an argument of the command. With `page`, that page of the dashboard gets a form for the operation.
A call that changes something gets a row in the audit log, which `audit_subjects.py` describes.
'''

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

import msgspec
import sqlalchemy as sa

from metering import operations
from metering.accounts.access import Audience, Principal
from metering.audit.log import Via
from metering.core.errors import Conflict, Forbidden
from metering.db.observers import observed_by
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.operations.audit_trail import AuditTrail, action_of

Input = ParamSpec("Input")
Result = TypeVar("Result")


class Actor(msgspec.Struct, frozen=True):
    """Who is making a change, and through which front end."""

    principal: Principal
    via: Via
    on_progress: Callable[[float], None] = lambda share: None
    """A long operation reports here what share of its work is done, from 0 to 1."""


class Outcome(msgspec.Struct, Generic[Result], frozen=True):
    result: Result
    warnings: list[str] = []
    notes: list[str] = []
    """Sentences for a person, about what was done."""
    is_replay: bool = False
    """Whether an earlier call had the same idempotency key, so that this one changed nothing."""


class Preview(msgspec.Struct, frozen=True):
    """What a call would do. If it says nothing, there is nothing to confirm."""

    effects: list[str] = []
    warnings: list[str] = []
    options: dict[str, str] = {}
    """Switches of the body that are worth turning on, each with what it would do."""

    def __bool__(self) -> bool:
        return bool(self.effects or self.warnings)


class Context:
    """What an operation works with. Its transaction begins at first use, so slow reading can come before it.

    Work that is too long for one transaction commits in batches through `ledger`, and is resumed by running it again.
    """

    def __init__(self, ledger: Ledger, actor: Actor, transaction: ExitStack, audit: AuditTrail) -> None:
        self.ledger, self.actor, self.audit = ledger, actor, audit
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._transaction = transaction

    @cached_property
    def connection(self) -> sa.Connection:
        """The write transaction. It commits when the operation returns, and rolls back if it raises."""
        return self._transaction.enter_context(self.ledger.db.write())

    @cached_property
    def txn(self) -> LedgerTransaction:
        """The same transaction, once it holds the ledger's lock."""
        return self.ledger.lock(self.connection)

    def after_commit(self, action: Callable[[], None]) -> None:
        """Call it before the transaction begins."""
        self._transaction.push(lambda failure, *_: None if failure else action())


class Operation(Generic[Input, Result]):
    def __init__(
        self,
        function: Callable[Concatenate[Context, Input], Result],
        name: str,
        route: str | None = None,
        page: str | None = None,
        audience: Audience = "admin",
        creates: bool = False,
    ) -> None:
        self.function, self.name, self.route, self.page = function, name, route, page
        self.audience, self.creates = audience, creates
        self.action = action_of(name)
        self.summary = (inspect.getdoc(function) or "").partition("\n")[0]
        self.parameters = get_type_hints(function, include_extras=True)
        self.result = self.parameters.pop("return")
        self.parameters.pop("context", None)
        self._find_earlier: Callable[Concatenate[Ledger, sa.Connection, Input], Result | None] | None = None
        self._foresee: Callable[Concatenate[Ledger, Input], Preview] | None = None
        self._authorize: Callable[Concatenate[sa.Connection, Principal, Input], None] | None = None

    def on_authorize(self, authorize: Callable[Concatenate[sa.Connection, Principal, Input], None]) -> None:
        """`authorize` refuses what a caller who is bound to a customer may not do. Without one, each is refused.

        It comes before a preview and a replay, so that neither shows another customer's data.
        """
        self._authorize = authorize

    def _require(self, ledger: Ledger, principal: Principal, /, *args: Input.args, **kwargs: Input.kwargs) -> None:
        principal.require(self.audience)
        if principal.customer_id is None:
            return
        if self._authorize is None:
            raise Forbidden("A credential that is bound to a customer cannot do this.")
        with ledger.db.read() as connection:
            self._authorize(connection, principal, *args, **kwargs)

    def on_preview(self, foresee: Callable[Concatenate[Ledger, Input], Preview]) -> None:
        """`foresee` only reads, and refuses what the operation would refuse.

        The dashboard and a terminal ask a person to confirm what it says. A program is never asked.
        """
        self._foresee = foresee

    @property
    def has_preview(self) -> bool:
        return self._foresee is not None

    def preview(self, ledger: Ledger, actor: Actor, /, *args: Input.args, **kwargs: Input.kwargs) -> Preview:
        self._require(ledger, actor.principal, *args, **kwargs)
        return self._foresee(ledger, *args, **kwargs) if self._foresee else Preview()

    def on_replay(self, find_earlier: Callable[Concatenate[Ledger, sa.Connection, Input], Result | None]) -> None:
        """Makes the body's `id` an idempotency key. A unique constraint must hold that id.

        `find_earlier` gives the result of the earlier call with that id, or raises `Conflict` if its input differed.
        """
        self._find_earlier = find_earlier

    def run(self, ledger: Ledger, actor: Actor, /, *args: Input.args, **kwargs: Input.kwargs) -> Outcome[Result]:
        self._require(ledger, actor.principal, *args, **kwargs)
        arguments: dict[str, Any] = dict(zip(self.parameters, args, strict=False)) | kwargs
        body: Any = arguments.get("body")

        def replay() -> Outcome[Result] | None:
            if self._find_earlier is None or body.id is None:
                return None
            with ledger.db.read() as connection:
                result = self._find_earlier(ledger, connection, *args, **kwargs)
            return None if result is None else Outcome(result, notes=[_REPLAYED], is_replay=True)

        if earlier := replay():
            return earlier
        audit = AuditTrail(ledger, actor.principal, actor.via, self.name, arguments)
        try:
            with observed_by(audit), ExitStack() as transaction:
                context = Context(ledger, actor, transaction, audit)
                audit.result = result = self.function(context, *args, **kwargs)
        except (sa.exc.IntegrityError, Conflict):
            # Another call with the same key may have committed since we looked.
            if earlier := replay():
                return earlier
            raise
        audit.finish()
        return Outcome(result, context.warnings, context.notes)


_REPLAYED = "This was already done under the same id, so nothing has changed."

declared: dict[str, Operation[..., Any]] = {}


def operation(
    name: str, route: str | None = None, *, page: str | None = None, audience: Audience = "admin", creates: bool = False
) -> Callable[[Callable[Concatenate[Context, Input], Result]], Operation[Input, Result]]:
    """With `creates`, the API answers 201, and 200 to a replay."""

    def declare(function: Callable[Concatenate[Context, Input], Result]) -> Operation[Input, Result]:
        declared[name] = made = Operation(function, name, route, page, audience, creates)
        return made

    return declare


def all_operations() -> list[Operation[..., Any]]:
    for module in pkgutil.iter_modules(operations.__path__, f"{operations.__name__}."):
        importlib.import_module(module.name)
    return sorted(declared.values(), key=lambda each: each.function.__module__)
