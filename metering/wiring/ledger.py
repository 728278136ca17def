"""Opens the ledger, with everything that is derived from its entries."""

import secrets
from pathlib import Path

import sqlalchemy as sa

from metering.budgets import alerts, projection
from metering.core.config import Config
from metering.core.errors import Invalid
from metering.credits import cache, movements
from metering.credits.tables import credits
from metering.db import Database, upsert
from metering.db.migrate import migrate, migrate_in_child
from metering.ledger import archived, rollups, tables
from metering.ledger.posting import Ledger
from metering.plans.tables import plans
from metering.pricing.book import catalogue_of
from metering.wiring.key_copy import KeyCopy

# The budgets' projection locks keys and customers, and admission waits from then on. So it comes as late as it can.
PROJECTIONS = (
    archived.refuse_unknown_history,
    rollups.PROJECTION,
    movements.add_usage,
    cache.follow_entries,
    projection.add_spending,
    alerts.announce_unpriced_entries,
)


def open_ledger(config: Config, *, migrates_in_child: bool = False) -> Ledger:
    """Makes or migrates the database, and checks that it is kept in the configured currency and time zone."""
    try:
        Path(config.data_dir).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Invalid(f"data_dir: cannot make {config.data_dir}: {error.strerror}.") from None
    db = Database(config.database)
    if migrates_in_child:
        migrate_in_child(db, config.database)
    else:
        migrate(db)
    catalogue_of(db)  # Settings and commands may name a provider that only a stored catalogue has.
    ledger = Ledger(config, db, PROJECTIONS)
    if not db.is_sqlite:  # A key that a command revokes must not live on in the copy of a server that has stopped.
        db.follower = KeyCopy(ledger, is_server=False)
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
        has_amounts = any(connection.execute(table.select().limit(1)).first() for table in (credits, plans))
        in_use = kept["last_entry_id"] or kept["closed_until_ms"] or has_amounts
        for setting, wanted in units.items():
            if kept[setting] != wanted and in_use:
                raise Invalid(
                    f'{setting} is set to "{wanted}", but this ledger is kept in "{kept[setting]}", which is fixed '
                    f'once it has an entry, credit or a plan. Set {setting} = "{kept[setting]}", or pass the right '
                    "--config."
                )
        connection.execute(tables.books.update().values(**units))
    return ledger
