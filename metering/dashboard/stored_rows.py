"""The rows of a table that the database counts, pages and searches."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from metering.dashboard.blocks import Row, Rows
from metering.db import Database

Query = sa.Select[*tuple[Any, ...]]
Found = sa.Row[*tuple[Any, ...]]


def stored_rows(
    db: Database, ordered: Query, searched: Query, make: Callable[[Sequence[Found]], Sequence[Row]]
) -> Rows[Found]:
    """`make` gets the rows of `ordered` that are shown.

    `searched` is the same query with the columns to search in after its own. Only a search pays for its joins.
    """
    return Rows(_Slices(db, ordered), None, make, lambda words: _matching(db, ordered, searched, words))


class _Slices:
    def __init__(self, db: Database, query: Query) -> None:
        self._db, self._query = db, query

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, part: slice) -> Sequence[Found]:
        with self._db.read() as connection:
            return connection.execute(self._query.slice(part.start or 0, part.stop or len(self))).all()

    @cached_property
    def _count(self) -> int:
        counting = sa.select(sa.func.count()).select_from(self._query.order_by(None).subquery())
        with self._db.read() as connection:
            return connection.execute(counting).scalar_one()


def _matching(db: Database, ordered: Query, searched: Query, words: Sequence[str]) -> list[Found]:
    """The databases know the case of ASCII letters only, so they pass on every row that has others, to be checked."""
    own = list(ordered.selected_columns)
    parts = [sa.func.coalesce(sa.cast(column, sa.Text), "") for column in list(searched.selected_columns)[len(own) :]]
    text: sa.ColumnElement[str] = sa.literal("")
    for part in parts:
        text = text.concat(part).concat(" ")
    size = sa.func.length(sa.cast(text, sa.LargeBinary)) if db.is_sqlite else sa.func.octet_length(text)
    longest = max((word for word in words if word.isascii() and word.isprintable()), key=len, default="")
    may_match = text.icontains(longest, autoescape=True) | (size != sa.func.length(text))
    with db.read() as connection:
        rows = connection.execute(searched.with_only_columns(*own, text).where(may_match))
        return [row for row in rows for found in [row[-1].casefold()] if all(word in found for word in words)]
