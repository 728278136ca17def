"""Column types, and arithmetic on money that stays exact in both databases."""

from collections.abc import Callable
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "pk": "pk_%(table_name)s",
    }
)

APPEND_ONLY = {"append_only": True}
"""The `info` of a table whose migration adds the triggers that refuse UPDATE and DELETE."""

Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
"""A 64-bit primary key. SQLite numbers only a column that is declared exactly INTEGER."""


def for_sqlite(nanos: int) -> int | str:
    return nanos if -(2**63) < nanos < 2**63 else str(nanos)


def all_for_sqlite(numbers: tuple[Any, ...]) -> tuple[Any, ...]:
    """`for_sqlite` of each that is not null. Nearly all fit as they are, which is checked with no call for each."""
    if sum(map(abs, filter(None, numbers))) < 2**63:
        return numbers
    return tuple(nanos and for_sqlite(nanos) for nanos in numbers)


class Nanos(sa.types.UserDefinedType[int]):
    """A whole number of up to 38 digits.

    SQLite stores it as an integer while it fits 64 bits and as digits beyond that, in a column with no affinity, since
    any numeric affinity would turn those digits into a float. Add with `exact_sum` and `exact_add`, never with `+`,
    and compare amounts in Python.
    """

    cache_ok = True

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], Any] | None:
        if dialect.name != "sqlite":
            return None
        return lambda nanos: None if nanos is None else for_sqlite(nanos)

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], int | None]:
        return lambda stored: None if stored is None else int(stored)


@compiles(Nanos)
def _declare_nanos(_: Nanos, compiler: Any, **__: Any) -> str:
    return "BLOB" if compiler.dialect.name == "sqlite" else "NUMERIC(38, 0)"


class Json(sa.types.TypeDecorator[Any]):
    """A value that is only ever read whole, kept as JSON text."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else msgspec.json.decode(value)


class exact_sum(FunctionElement[int]):
    """SUM over a `Nanos` expression. It is zero, not null, over no rows."""

    type = Nanos()
    inherit_cache = True


class wide_sum(FunctionElement[int]):
    """A slower `exact_sum`, for totals of which even the whole part may outgrow 64 bits."""

    type = Nanos()
    inherit_cache = True


class exact_add(FunctionElement[int]):
    """`a + b` for two `Nanos` expressions that are not null."""

    type = Nanos()
    inherit_cache = True


@compiles(exact_sum)
def _sum(element: exact_sum, compiler: SQLCompiler, **options: Any) -> str:
    if compiler.dialect.name != "sqlite":
        return f"COALESCE(SUM({compiler.process(element.clauses, **options)}), 0)"
    # Whole units and billionths are summed apart, so that neither overflows, and joined once for each group.
    # It stays within SQLite's own SUM because an aggregate written in Python is several times slower.
    parts = (
        "CASE typeof({0}) WHEN 'text' THEN CAST(substr({0}, 1, length({0}) - 9) AS INTEGER) ELSE {0} / 1000000000 END",
        "CASE typeof({0}) WHEN 'text' THEN CAST(substr({0}, -9) AS INTEGER) * (1 - 2 * (substr({0}, 1, 1) = '-'))"
        " ELSE {0} % 1000000000 END",
    )
    value = f"({compiler.process(element.clauses, **options)})"
    return f"join_nanos({', '.join(f'SUM({part.format(value)})' for part in parts)})"


@compiles(wide_sum)
def _wide_sum(element: wide_sum, compiler: SQLCompiler, **options: Any) -> str:
    value = compiler.process(element.clauses, **options)
    if compiler.dialect.name != "sqlite":
        return f"COALESCE(SUM({value}), 0)"
    # The last nine digits, the nine before them and the rest are summed apart.
    high, middle, low = (
        f"SUM(CAST(substr(ltrim({value}, '-'), {digits}) AS INTEGER) * (1 - 2 * (substr({value}, 1, 1) = '-')))"
        for digits in ("-38, 20", "-18, 9", "-9")
    )
    return f"join_nanos(join_nanos({high}, {middle}), {low})"


@compiles(exact_add)
def _add(element: exact_add, compiler: SQLCompiler, **options: Any) -> str:
    left, right = (compiler.process(clause, **options) for clause in element.clauses)
    return f"add_nanos({left}, {right})" if compiler.dialect.name == "sqlite" else f"({left} + {right})"


SQLITE_FUNCTIONS: dict[str, Callable[[Any, Any], int | str]] = {
    "join_nanos": lambda units, nanos: for_sqlite(int(units or 0) * 1_000_000_000 + (nanos or 0)),
    "add_nanos": lambda left, right: for_sqlite(int(left) + int(right)),
}
