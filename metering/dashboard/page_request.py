"""One request for a page: who is asking, what the URL says, and the table cells that depend on those."""

import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from urllib.parse import quote, urlencode

from starlette.datastructures import QueryParams
from starlette.types import Scope

from metering.accounts.access import Principal
from metering.accounts.customers import Customer, list_customers
from metering.accounts.keys import Key, keyring_of
from metering.core.money import format_nanos, to_nanos
from metering.core.times import format_time, month_of, now_ms
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Field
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


def _joined(path: str, query: dict[str, Parameter]) -> str:
    text = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True, safe=":")
    return f"{path}?{text}" if text else path


def _distinct(names: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """For each id, the first of its names that no other has. The last must be unique."""
    counts = Counter(name for options in names.values() for name in options)
    return {id: next((name for name in options if counts[name] == 1), options[-1]) for id, options in names.items()}


def _by_name(names: Mapping[str, str]) -> dict[str, str]:
    return dict(sorted(names.items(), key=lambda item: item[1].casefold()))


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
    def customers(self) -> dict[str, Customer]:
        """Those that the visitor may see."""
        with self.ledger.db.read() as connection:
            return {each.id: each for each in list_customers(connection, self.principal.customer_id)}

    @cached_property
    def keys(self) -> dict[str, Key]:
        """Those that the visitor may see, oldest first."""
        every = keyring_of(self.ledger.db).value.by_id
        return {id: key for id, key in sorted(every.items()) if self.principal.may_see(key.customer_id, id)}

    @property
    def customer_choices(self) -> dict[str, str]:
        return _by_name(self._customer_names)

    @property
    def key_choices(self) -> dict[str, str]:
        """Revoked keys are left out, but for one that the URL names."""
        named = self.query.getlist("key_id")
        keys = (key for key in self.keys.values() if key.revoked_at_ms is None or key.id in named)
        return _by_name(_distinct({key.id: self._names_of(key)[1:] for key in keys}))

    @cached_property
    def _customer_names(self) -> dict[str, str]:
        return _distinct({id: (each.name, f"{each.name} ({id})") for id, each in self.customers.items()})

    @cached_property
    def _key_names(self) -> dict[str, str]:
        return _distinct({id: self._names_of(key) for id, key in self.keys.items()})

    def _names_of(self, key: Key) -> tuple[str, ...]:
        owner = self.name_of("customer_id", key.customer_id)
        return key.name, *(f"{key.name} ({more})" for more in (owner, f"{owner}, {key.hint}", key.id))

    @property
    def this_month(self) -> str:
        return month_of(now_ms(), self.zone)

    def name_of(self, field: str, value: str | None) -> str:
        """What to call a value of one of an entry's fields."""
        if not value:
            return "(none)"
        if field == "customer_id" and value in self.customers:
            return self._customer_names[value]
        if field == "key_id" and value in self.keys:
            return self._key_names[value]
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
