"""The customers and keys that a visitor may see, and what to call them. Only those that are asked for are read."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

import sqlalchemy as sa

from metering.accounts.access import Principal
from metering.accounts.customers import Customer, customers_where
from metering.accounts.tables import api_keys, customers
from metering.dashboard.blocks import MOST_CHOICES
from metering.dashboard.stored_rows import Condition
from metering.db import Database
from metering.db.changes import MOST_SUBJECTS

T = TypeVar("T")

# A page that asks for more than this one by one, as a search or a file does, is better off with them all.
_MOST_QUERIES = 20
_OTHERS = {table: table.alias() for table in (customers, api_keys)}


class Lookup(Mapping[str, T]):
    """Things by id, read as they are asked for. Iterating reads them all."""

    def __init__(self, db: Database, read: Callable[[sa.Connection, Collection[str] | None], Mapping[str, T]]) -> None:
        self._db, self._read = db, read
        self._known: dict[str, T] = {}
        self._asked: set[str] = set()
        self._queries, self._has_all = 0, False

    def fetch(self, ids: Iterable[str | None]) -> None:
        """Reads these in one query."""
        if self._has_all or not (wanted := {id for id in ids if id and "\0" not in id} - self._asked):
            return
        self._queries += 1
        if self._queries > _MOST_QUERIES or len(wanted) > MOST_SUBJECTS:
            self._fetch_all()
            return
        with self._db.read() as connection:
            self._known |= self._read(connection, wanted)
        self._asked |= wanted

    def __getitem__(self, id: str) -> T:
        if id not in self._known:
            self.fetch([id])
        return self._known[id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fetch_all())

    def __len__(self) -> int:
        return len(self._fetch_all())

    def _fetch_all(self) -> Mapping[str, T]:
        if not self._has_all:
            with self._db.read() as connection:
                self._known, self._has_all = dict(self._read(connection, None)), True
        return self._known


class Choices(Mapping[str, str]):
    """The choices of a field. A list that is too long to show is read only to find what was typed.

    `{"": "All"} | choices` keeps it so.
    """

    def __init__(self, *parts: tuple[str, str, Mapping[str, str], int]) -> None:
        """Each part has a prefix for its values, one for its labels, its labels by value, and their number."""
        self._parts = parts

    def prefixed(self, value: str, label: str = "") -> "Choices":
        return Choices(*((value, label, names, count) for _, _, names, count in self._parts))

    def __or__(self, other: "Choices") -> "Choices":
        return Choices(*self._parts, *other._parts)

    def __ror__(self, first: Mapping[str, str]) -> "Choices":
        return Choices(("", "", first, len(first)), *self._parts)

    def __getitem__(self, value: str) -> str:
        for prefix, label, names, _ in self._parts:
            if value.startswith(prefix) and (name := names.get(value.removeprefix(prefix))) is not None:
                return label + name
        raise KeyError(value)

    def __iter__(self) -> Iterator[str]:
        for prefix, _, names, _ in self._parts:
            by_name = sorted(names.items(), key=lambda item: item[1].casefold())
            yield from (prefix + id for id, _ in by_name)

    def __len__(self) -> int:
        """Of a long list, only as many are counted as show that it is long."""
        return sum(count for *_, count in self._parts)


class Names:
    """A name that several have gets as much added as tells them apart."""

    def __init__(self, db: Database, principal: Principal, named_keys: Collection[str]) -> None:
        """Revoked keys are no choice, but for `named_keys`."""
        self._db, self._principal = db, principal
        self._named_keys = [id for id in named_keys if "\0" not in id]
        self.customers: Lookup[Customer] = Lookup(db, self._read_customers)
        self.of_customers: Lookup[str] = Lookup(db, self._name_customers)
        self.of_keys: Lookup[str] = Lookup(db, partial(self._name_keys, counts=self.may_see_key, least=0))

    @cached_property
    def customer_choices(self) -> Choices:
        return Choices(("", "", self.of_customers, self._count(customers, self.may_see_customer(customers))))

    @cached_property
    def key_choices(self) -> Choices:
        names = Lookup(self._db, partial(self._name_keys, counts=self._is_offered, least=1))
        return Choices(("", "", names, self._count(api_keys, self._is_offered(api_keys))))

    def may_see_customer(self, table: sa.FromClause) -> Condition:
        return _is(table.c.id, self._principal.customer_id)

    def may_see_key(self, table: sa.FromClause) -> Condition:
        return _is(table.c.customer_id, self._principal.customer_id) & _is(table.c.id, self._principal.key_id)

    def _is_offered(self, table: sa.FromClause) -> Condition:
        return self.may_see_key(table) & (table.c.revoked_at_ms.is_(None) | table.c.id.in_(self._named_keys))

    def _count(self, table: sa.Table, condition: Condition) -> int:
        enough = sa.select(table.c.id).where(condition).limit(MOST_CHOICES + 1).subquery()
        with self._db.read() as connection:
            return connection.execute(sa.select(sa.func.count()).select_from(enough)).scalar_one()

    def _read_customers(self, connection: sa.Connection, ids: Collection[str] | None) -> dict[str, Customer]:
        found = customers_where(connection, self.may_see_customer(customers), _among(customers, ids))
        return {each.id: each for each in found}

    def _name_customers(self, connection: sa.Connection, ids: Collection[str] | None) -> dict[str, str]:
        query = sa.select(customers.c.id, customers.c.name, _has_twin(customers, self.may_see_customer, "name"))
        rows = connection.execute(query.where(self.may_see_customer(customers), _among(customers, ids)))
        return {id: f"{name} ({id})" if has_twin else name for id, name, has_twin in rows}

    def _name_keys(
        self, connection: sa.Connection, ids: Collection[str] | None, counts: Callable[[Any], Condition], least: int
    ) -> dict[str, str]:
        """Among the keys that `counts` is true of. With a `least` of 1, every name gets its customer added."""
        shared = ("name", "customer_id", "hint")
        twins = (_has_twin(api_keys, counts, *shared[:size]) for size in (1, 2, 3))
        query = sa.select(api_keys.c.id, *api_keys.c[shared], *twins).where(counts(api_keys), _among(api_keys, ids))
        rows = [
            (row.id, row.name, row.customer_id, row.hint, max(least, sum(row[4:]))) for row in connection.execute(query)
        ]
        self.of_customers.fetch(customer_id for _, _, customer_id, _, added in rows if added)

        def name_of(id: str, name: str, customer_id: str, hint: str, added: int) -> str:
            if not added:
                return name
            owner = self.of_customers[customer_id]
            return f"{name} ({(owner, f'{owner}, {hint}', id)[added - 1]})"

        return {row[0]: name_of(*row) for row in rows}


def _is(column: sa.ColumnElement[str], wanted: str | None) -> Condition:
    return sa.true() if wanted is None else column == wanted


def _among(table: sa.Table, ids: Collection[str] | None) -> Condition:
    return sa.true() if ids is None else table.c.id.in_(ids)


def _has_twin(table: sa.Table, counts: Callable[[Any], Condition], *shared: str) -> sa.Exists:
    other = _OTHERS[table]
    return sa.exists().where(counts(other), other.c.id != table.c.id, *(other.c[n] == table.c[n] for n in shared))
