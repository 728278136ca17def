'''How a check is declared. It yields one sentence for each difference, and its docstring says what it proves.

    checks = Checks()

    @checks.add
    def amounts(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
        """Each amount follows from its rates."""
        for batch in entry_batches(connection):
            ...

`connection` is the one snapshot that all checks share. Let the database compare where it can, and read in batches.
'''

from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa

from metering.ledger.entries import Entry, entry_of
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries

BATCH_ROWS = 2_000

Check = Callable[[Ledger, sa.Connection], Iterator[str]]


class Checks(list[Check]):
    def add(self, check: Check) -> Check:
        self.append(check)
        return check


def entry_batches(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> Iterator[list[Entry]]:
    """The entries that match, in order of id."""
    first = query = entries.select().where(*where).order_by(entries.c.id).limit(BATCH_ROWS)
    while batch := [entry_of(row) for row in connection.execute(query)]:
        yield batch
        query = first.where(entries.c.id > batch[-1].id)


def streamed(connection: sa.Connection, query: sa.Executable) -> Iterator[Any]:
    """The rows of a query that may have very many, fetched a batch at a time."""
    with connection.execute(query, execution_options={"yield_per": BATCH_ROWS}) as rows:
        yield from rows
