"""Text that many entries share is stored once, and they point to it."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import sqlalchemy as sa

from metering.db.bulk import lookup_batches
from metering.db.columns import Serial, metadata


def interned_table(name: str, **options: Any) -> sa.Table:
    """`text` is found by its digest, since an index cannot hold long text. To erase a text, set both to null."""
    return sa.Table(
        name,
        metadata,
        sa.Column("id", Serial, primary_key=True),
        sa.Column("digest", sa.LargeBinary, unique=True),
        sa.Column("text", sa.Text),
        **options,
    )


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


@cache
def _lookup(table: sa.Table) -> sa.Executable:
    return sa.select(table.c.text, table.c.id).where(table.c.digest.in_(sa.bindparam("digests", expanding=True)))


def intern(
    connection: sa.Connection,
    table: sa.Table,
    texts: Iterable[str],
    on_new: Callable[[dict[str, int]], None] | None = None,
) -> dict[str, int]:
    """The id of each text, adding those that are new. The caller holds the ledger's lock, so there is no race."""
    wanted = list(set(texts))
    ids: dict[str, int] = {}
    for digests in lookup_batches([digest(text) for text in wanted]):
        ids.update(connection.execute(_lookup(table), {"digests": digests}).all())
    if missing := [{"digest": digest(text), "text": text} for text in sorted(wanted) if text not in ids]:
        added = connection.execute(table.insert().returning(table.c.text, table.c.id), missing)
        new: dict[str, int] = dict(added.all())
        ids.update(new)
        if on_new:
            on_new(new)
    return ids
