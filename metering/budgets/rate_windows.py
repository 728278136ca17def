"""The windows of rate limits that all replicas share. Read and write one only while its owner is locked."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from metering.accounts.tables import ACCOUNTS, api_keys, customers
from metering.budgets.rate_limit import Window, WindowId, with_count
from metering.budgets.tables import rate_windows
from metering.core.times import now_ms
from metering.db import upsert
from metering.db.caches import Patch
from metering.db.changes import Subject, Subjects, select_changed
from metering.ledger.entries import Entry
from metering.ledger.owners import Owner, owners_of
from metering.ledger.posting import LedgerTransaction
from metering.ledger.rollups.calendar import MINUTE_MS

_READ = rate_windows.select().where(rate_windows.c.id.in_(sa.bindparam("ids", expanding=True)))


def read_windows(connection: sa.Connection, wanted: Iterable[WindowId]) -> dict[WindowId, Window]:
    by_row = {_row_id(each): each for each in wanted}
    found = connection.execute(_READ, {"ids": list(by_row)}) if by_row else ()
    return {each: [] for each in by_row.values()} | {by_row[id]: seconds for id, seconds in found}


def write_windows(connection: sa.Connection, windows: Mapping[WindowId, Window]) -> None:
    if windows:
        insert = upsert(connection, rate_windows)
        connection.execute(
            insert.on_conflict_do_update(index_elements=[rate_windows.c.id], set_={"seconds": insert.excluded.seconds}),
            [{"id": _row_id(each), "seconds": seconds} for each, seconds in windows.items()],
        )


def tokens_used(txn: LedgerTransaction, posted: Sequence[Entry]) -> Counter[Owner]:
    """What the requests that have just ended used, for each key and customer that has `tokens_per_minute`."""
    used: Counter[Owner] = Counter()
    cache = txn.ledger.db.cached(ACCOUNTS, _load_limited, update=_update_limited)
    if limited := cache.current(txn.connection, txn.versions):
        since_ms = now_ms() - MINUTE_MS
        for entry in posted:
            is_live = entry.kind == "usage" and entry.usage_source != "imported" and entry.batch_id is None
            if is_live and entry.settled_at_ms > since_ms:
                for owner in limited.intersection(owners_of(entry)):
                    used[owner] += entry.usage.input_tokens + entry.output_tokens
    return +used


def add_tokens(connection: sa.Connection, used: Mapping[Owner, int]) -> None:
    windows, at_ms = read_windows(connection, [("tokens", owner) for owner in used]), now_ms()
    write_windows(connection, {id: with_count(window, at_ms, used[id[1]]) for id, window in windows.items()})


def _load_limited(connection: sa.Connection, among: Subjects = None) -> frozenset[Owner]:
    def ids(table: sa.Table, kind: str) -> Iterable[str]:
        query = sa.select(table.c.id).where(table.c.tokens_per_minute.is_not(None))
        return (row.id for row in select_changed(connection, query, table.c.id, kind, among))

    keys, owners = ids(api_keys, "key"), ids(customers, "customer")
    return frozenset([*(("key", id) for id in keys), *(("customer", id) for id in owners)])


def _update_limited(connection: sa.Connection, subjects: set[Subject]) -> Patch[frozenset[Owner]]:
    fresh = _load_limited(connection, subjects)
    return lambda known: known if known & subjects == fresh else (known - subjects) | fresh


def _row_id(window: WindowId) -> str:
    """A key's requests are under its bare id, as in the released format."""
    counted, (kind, name) = window
    return name if (counted, kind) == ("requests", "key") else f"{counted} {kind} {name}"
