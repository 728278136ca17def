"""The rows of a table that the database counts, pages and searches."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import sqlalchemy as sa

from metering.accounts.tables import customers
from metering.dashboard.blocks import Row, Rows
from metering.db import Database

Query = sa.Select[*tuple[Any, ...]]
Found = sa.Row[*tuple[Any, ...]]
Condition = sa.ColumnElement[bool]

FOLDED_LETTERS = "afhijklnstwy"
"""The ASCII letters that others can turn into when case is folded, as ß does into ss."""
# The database is asked about no more of a search than this.
_MOST_WORDS, _MOST_CHARS = 3, 200


class Word:
    """A word of a search. Its conditions pass every row that has it, and perhaps others, which are checked later."""

    def __init__(self, db: Database, text: str) -> None:
        """`text` is in lower-case ASCII."""
        self._text, self._is_sqlite = text, db.is_sqlite

    def in_text(self, *columns: sa.ColumnElement[Any]) -> Condition:
        return sa.or_(*map(self._may_be_in, columns))

    def in_customers(self) -> sa.Select[str]:
        """The ids of those that may have it in their id or their name."""
        row = customers.alias().c
        return sa.select(row.id).where(self.in_text(row.id, row.name))

    def in_any(self, *texts: str) -> Condition:
        """For a column whose values are all among `texts`. If one has the word, every row passes."""
        return sa.true() if any(self._text in text for text in texts) else sa.false()

    def _may_be_in(self, text: sa.ColumnElement[Any]) -> Condition:
        """The databases know the case of ASCII letters only.

        So a text that is not all ASCII passes if it has the word's characters apart from `FOLDED_LETTERS`.
        """
        # SQLite's LIKE ignores case by itself, and `ilike` would copy every value there.
        like = text.like if self._is_sqlite else text.ilike
        size = sa.func.length(sa.cast(text, sa.LargeBinary)) if self._is_sqlite else sa.func.octet_length(text)
        pattern = "%" + re.sub("([%_/])", r"/\1", self._text) + "%"
        rest = re.sub(f"[{FOLDED_LETTERS}]+", "%", pattern)
        return like(rest, "/") & (like(pattern, "/") | (size != sa.func.length(text)))


def stored_rows(
    db: Database,
    ordered: Query,
    searched: Query,
    make: Callable[[Sequence[Found]], Sequence[Row]],
    may_have: Callable[[Word], Condition] | None = None,
) -> Rows[Found]:
    """`make` gets the rows of `ordered` that are shown.

    `searched` is the same query with the columns to search in after its own. Only a search pays for its joins.
    A very long list gives `may_have`, a condition that finds a word's rows without joining all the others.
    """
    return Rows(_Slices(db, ordered), None, make, partial(_matching, db, ordered, searched, may_have))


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


def _matching(
    db: Database, ordered: Query, searched: Query, may_have: Callable[[Word], Condition] | None, words: Sequence[str]
) -> list[Found]:
    own = list(ordered.selected_columns)
    parts = [sa.cast(column, sa.Text) for column in list(searched.selected_columns)[len(own) :]]
    text: sa.ColumnElement[str] = sa.literal("")
    for part in parts:
        text = text.concat(sa.func.coalesce(part, "")).concat(" ")
    plain = sorted((word for word in words if word.isascii() and word.isprintable()), key=len, reverse=True)
    sought = (Word(db, word[:_MOST_CHARS]) for word in plain[:_MOST_WORDS])
    conditions = [may_have(word) if may_have else word.in_text(*parts) for word in sought]
    with db.read() as connection:
        rows = connection.execute(searched.with_only_columns(*own, text).where(*conditions))
        return [row for row in rows for found in [row[-1].casefold()] if all(word in found for word in words)]
