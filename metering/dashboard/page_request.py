"""One request for a page: who is asking, what the URL says, and the table cells that depend on those."""

import secrets
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from urllib.parse import quote, urlencode

import sqlalchemy as sa
from starlette.datastructures import QueryParams
from starlette.types import Scope

from metering.accounts.access import Principal
from metering.accounts.customers import Customer
from metering.accounts.keys import Key, keys_where
from metering.accounts.tables import api_keys
from metering.core.money import format_nanos, to_nanos
from metering.core.times import format_time, month_of, now_ms
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Field
from metering.dashboard.names import Choices, Lookup, Names
from metering.dashboard.session import ROOT
from metering.ledger.posting import Ledger
from metering.operations.runner import Actor, Input, Operation, Outcome, Preview, Result
from metering.operations.self_service import as_meant_by
from metering.tabular.writer import Verbatim
from metering.upstreams.headers import origin_of
from metering.usage.quantities import format_units

Parameter = str | int | list[str] | None

BLANK = Cell(display.NOTHING, exact=None)


def url(*segments: str | int, **query: Parameter) -> str:
    return _joined("/".join([ROOT, *(quote(str(segment), safe="") for segment in segments)]), query)


def row_id(text: str) -> int:
    """The id that a URL gives, or 0, which no row has."""
    return int(text) if text.isdecimal() and len(text) < 19 else 0


def _joined(path: str, query: dict[str, Parameter]) -> str:
    text = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True, safe=":")
    return f"{path}?{text}" if text else path


def number(value: int | Decimal, href: str | None = None, *, compact: bool = False) -> Cell:
    return Cell(display.compact(int(value)) if compact else display.count(value), href, value)


def quantities(units: Mapping[str, Decimal], href: str | None = None) -> Cell:
    exact = ", ".join(f"{name}={used}" for name, used in format_units(units).items())
    return Cell(text, href, exact) if (text := display.units(units)) else BLANK


def idempotency_key() -> Field:
    """A hidden id for what a form creates, so that a double click creates it only once."""
    return Field("id", value=f"web_{secrets.token_hex(10)}", kind="hidden")


class Unconfirmed(Exception):
    """Stops an action before its change, until the visitor has seen what would follow."""

    def __init__(self, preview: Preview) -> None:
        self.preview = preview


class PageRequest:
    def __init__(self, ledger: Ledger, principal: Principal, scope: Scope, query: QueryParams, session_id: str) -> None:
        self.ledger, self.currency, self.zone = ledger, ledger.currency, ledger.zone
        self.principal, self.session_id = principal, session_id
        self._scope = scope
        self.path = quote(scope["path"])
        self.query = query
        self.warnings: list[str] = []
        self.asks_first = False
        """Whether an operation's preview has yet to be confirmed."""

    def run(self, operation: Operation[Input, Result], /, *args: Input.args, **kwargs: Input.kwargs) -> Outcome[Result]:
        """Its preview is confirmed first, and its warnings are shown on the next page."""
        actor = Actor(self.principal, "dashboard")
        given = [as_meant_by(self.principal, value) for value in args]
        named = {name: as_meant_by(self.principal, value) for name, value in kwargs.items()}
        if self.asks_first and (preview := operation.preview(self.ledger, actor, *given, **named)):
            raise Unconfirmed(preview)
        outcome = operation.run(self.ledger, actor, *given, **named)
        self.warnings += outcome.warnings
        return outcome

    @property
    def path_parameters(self) -> Mapping[str, str]:
        return dict(self._scope["path_params"])

    @property
    def origin(self) -> str:
        return origin_of(self._scope)

    def with_query(self, query: list[tuple[str, str]]) -> "PageRequest":
        return PageRequest(self.ledger, self.principal, self._scope, QueryParams([*query]), self.session_id)

    def get(self, name: str) -> str | None:
        return self.query.get(name) or None

    def here(self, **changes: Parameter) -> str:
        """This page's URL with some parameters changed, or with None removed."""
        return _joined(self.path, {**{name: self.query.getlist(name) for name in self.query}, **changes})

    @cached_property
    def names(self) -> Names:
        return Names(self.ledger.db, self.principal, self.query.getlist("key_id"))

    @property
    def customers(self) -> Lookup[Customer]:
        """Those that the visitor may see."""
        return self.names.customers

    def keys(self, *where: sa.ColumnElement[bool], limit: int | None = None) -> list[Key]:
        """Of those that the visitor may see, in order of id."""
        with self.ledger.db.read() as connection:
            return keys_where(connection, self.names.may_see_key(api_keys), *where, limit=limit)

    def first_key(self, *where: sa.ColumnElement[bool]) -> Key | None:
        return next(iter(self.keys(*where, limit=1)), None)

    @property
    def customer_choices(self) -> Choices:
        return self.names.customer_choices

    @property
    def key_choices(self) -> Choices:
        """Revoked keys are left out, but for one that the URL names."""
        return self.names.key_choices

    def look_up(self, field: str, values: Iterable[str | None]) -> None:
        """Reads the names of a table's rows in one query, before `name_of` is asked for each."""
        if (names := self._names_in(field)) is not None:
            names.fetch(values)

    def _names_in(self, field: str) -> Lookup[str] | None:
        return {"customer_id": self.names.of_customers, "key_id": self.names.of_keys}.get(field)

    @property
    def this_month(self) -> str:
        return month_of(now_ms(), self.zone)

    def name_of(self, field: str, value: str | None) -> str:
        """What to call a value of one of an entry's fields."""
        if not value:
            return "(none)"
        if (names := self._names_in(field)) is not None:
            return names.get(value, value)
        return display.label(value) if field in ("outcome", "usage_source", "kind", "flag") else value

    def customer(self, customer_id: str) -> Cell:
        href = url("customers", customer_id) if self.principal.is_among("token") else None
        return Cell(self.name_of("customer_id", customer_id), href)

    def key(self, key_id: str | None) -> Cell:
        return Cell(self.name_of("key_id", key_id), url("keys", key_id)) if key_id else BLANK

    def money(self, amount: int | str) -> str:
        """From billionths, or from the decimal text of an operation's result."""
        return display.money(to_nanos(Decimal(amount)) if isinstance(amount, str) else amount, self.currency)

    def amount(self, nanos: int, href: str | None = None, *, bar: float | None = None) -> Cell:
        return Cell(self.money(nanos), href, Verbatim(format_nanos(nanos)), bar=bar)

    def exact(self, amount: Decimal | None, currency: str | None = None, note: str = "") -> Cell:
        if amount is None:
            return BLANK
        return Cell(display.exact_money(amount, currency or self.currency), exact=amount, note=note)

    def day(self, at_ms: int | None) -> Cell:
        return BLANK if at_ms is None else Cell(display.day(at_ms, self.zone), exact=format_time(at_ms))
