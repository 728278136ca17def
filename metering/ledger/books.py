"""The one door into the ledger: lock the books, post entries, commit."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa

from metering.config import Config
from metering.db import Database, intern, upsert
from metering.db.bulk import insert_rows
from metering.db.migrate import migrate
from metering.errors import Invalid
from metering.ledger import rollups, tables
from metering.ledger.entries import Entry
from metering.ledger.limits import totals
from metering.ledger.limits.tables import credits

_LOCK = sa.select(tables.books.c.last_entry_id, tables.books.c.closed_until_ms).with_for_update()
_ADVANCE = tables.books.update().values(last_entry_id=sa.bindparam("last"))


class Ledger:
    """A database and the settings that give its figures their meaning. Every part of the program works from one."""

    def __init__(self, config: Config, db: Database) -> None:
        self.config = config
        self.db = db
        self.currency = config.currency
        self.zone = ZoneInfo(config.timezone)

    @cached_property
    def id(self) -> str:
        """Tells this ledger, with its copies and backups, from any other."""
        with self.db.read() as connection:
            return str(connection.scalar(sa.select(tables.books.c.ledger_id)))

    @contextmanager
    def transaction(self) -> Iterator["Books"]:
        """Holds the books. Every other writer waits meanwhile, so keep the block short."""
        with self.db.write() as connection:
            yield Books(self, connection, *connection.execute(_LOCK).one())


class Books:
    """The locked ledger, within one transaction."""

    def __init__(self, ledger: Ledger, connection: sa.Connection, last_entry_id: int, closed_until_ms: int) -> None:
        self.ledger = ledger
        self.connection = connection
        self.last_entry_id = last_entry_id
        self.closed_until_ms = closed_until_ms

    def post(self, entries: Sequence[Entry]) -> list[Entry]:
        """Numbers and books the entries, and brings every derived total along.

        Call it once in a transaction: a second call could lock budgets out of order.
        """
        posted = [
            msgspec.structs.replace(entry, id=number, booked_at_ms=max(entry.started_at_ms, self.closed_until_ms))
            for number, entry in enumerate(entries, self.last_entry_id + 1)
        ]
        if posted:
            insert_rows(self.connection, tables.entries, map(msgspec.structs.astuple, posted))
            self.last_entry_id = posted[-1].id
            self.connection.execute(_ADVANCE, {"last": self.last_entry_id})
            rollups.add(self, posted)
            totals.add(self, posted)
        return posted

    def close_until(self, at_ms: int) -> None:
        """From now on, an entry that started before `at_ms` is booked at it."""
        assert at_ms >= self.closed_until_ms
        self.connection.execute(tables.books.update().values(closed_until_ms=at_ms))
        self.closed_until_ms = at_ms

    def tag_set_ids(self, tag_sets: Iterable[Mapping[str, str]]) -> list[int | None]:
        """The id of each set of tags, in order. An empty set has none."""
        texts = [msgspec.json.encode(tags, order="sorted").decode() if tags else "" for tags in tag_sets]
        ids = intern(self.connection, tables.tag_sets, filter(None, texts), self._add_tag_values)
        return [ids.get(text) for text in texts]

    def end_user_ids(self, names: Sequence[str | None]) -> list[int | None]:
        ids = intern(self.connection, tables.end_users, filter(None, names))
        return [ids[name] if name else None for name in names]

    def _add_tag_values(self, new: dict[str, int]) -> None:
        rows = [
            {"tag_set_id": number, "name": name, "value": value}
            for text, number in new.items()
            for name, value in msgspec.json.decode(text).items()
        ]
        self.connection.execute(tables.tag_values.insert(), rows)


def open_ledger(config: Config) -> Ledger:
    """Makes or migrates the database, and checks that it is kept in the configured currency and time zone."""
    try:
        Path(config.data_dir).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Invalid(f"data_dir: cannot make {config.data_dir}: {error.strerror}.") from None
    db = Database(config.database)
    migrate(db)
    ledger = Ledger(config, db)
    units = {"currency": config.currency, "timezone": config.timezone}
    with db.read() as connection:
        if connection.execute(sa.select(tables.books).filter_by(**units)).first():
            return ledger
    with db.write() as connection:
        first = upsert(connection, tables.books).values(
            id=1, ledger_id=secrets.token_hex(4), last_entry_id=0, closed_until_ms=0, **units
        )
        connection.execute(first.on_conflict_do_nothing())
        kept = connection.execute(sa.select(tables.books).with_for_update()).mappings().one()
        in_use = (
            kept["last_entry_id"] or kept["closed_until_ms"] or connection.execute(credits.select().limit(1)).first()
        )
        for setting, wanted in units.items():
            if kept[setting] != wanted and in_use:
                raise Invalid(
                    f'{setting} is set to "{wanted}", but this ledger is kept in "{kept[setting]}", which is fixed '
                    f'once it has an entry or credit. Set {setting} = "{kept[setting]}", or pass the right --config.'
                )
        connection.execute(tables.books.update().values(**units))
    return ledger
