"""The stored catalogue: writing it, removing it, and saying which catalogue is in force."""

from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from metering.core.errors import Conflict
from metering.core.times import format_time, now_ms
from metering.db import Database, changed, upsert
from metering.pricing import tables
from metering.pricing.book import CACHE
from metering.pricing.catalogue import Catalogue, load_catalogue

PACKAGE = "genai-prices"

_columns = tables.catalogue.c


class CatalogueView(msgspec.Struct, frozen=True):
    """The data carries no date, so `updated_at` is when it was stored, or when the package was installed."""

    source: str
    bundled: bool
    updated_at: str
    providers: int
    models: int
    warning: str | None


class _Counted(msgspec.Struct):
    models: list[msgspec.Raw]


def count_models(catalogue: Catalogue) -> int:
    return sum(len(msgspec.json.decode(each, type=_Counted).models) for each in catalogue.documents().values())


def catalogue_view(db: Database) -> CatalogueView:
    with db.read() as connection:
        catalogue = load_catalogue(connection)
        row = connection.execute(sa.select(_columns.source, _columns.updated_at_ms)).first()
    source, at_ms = row or (f"{PACKAGE} {version(PACKAGE)}", _installed_at_ms())
    counts = len(catalogue.documents()), count_models(catalogue)
    return CatalogueView(source, row is None, format_time(at_ms), *counts, upgrade_warning(db))


def stored_source(connection: sa.Connection) -> dict[str, Any]:
    """Which data is in force, without the data itself."""
    row = connection.execute(sa.select(_columns.source, _columns.digest, _columns.package_version)).mappings().first()
    return dict(row) if row else {"source": f"{PACKAGE} {version(PACKAGE)}"}


def upgrade_warning(db: Database) -> str | None:
    with db.read() as connection:
        stored_under = connection.scalar(sa.select(_columns.package_version))
    if stored_under in (None, version(PACKAGE)):
        return None
    return (
        f"The catalogue was stored under {PACKAGE} {stored_under}, and applies in place of the data of "
        f"{version(PACKAGE)}, which is now installed. Run `metering catalogue update` or `metering catalogue reset`."
    )


def store_catalogue(connection: sa.Connection, new: Catalogue, source: str, *, replaces: Catalogue) -> None:
    row = {
        "digest": new.digest,
        "source": source,
        "package_version": version(PACKAGE),
        "updated_at_ms": now_ms(),
        "providers": msgspec.json.encode(new.documents()).decode(),
    }
    statement = upsert(connection, tables.catalogue).values(id=1, **row)
    is_unchanged = _columns.digest == (replaces.digest or "")
    statement = statement.on_conflict_do_update(index_elements=["id"], set_=row, where=is_unchanged)
    if connection.execute(statement.returning(_columns.id)).first() is None:
        raise Conflict("Another update of the catalogue finished first. Run this one again.")
    changed(connection, CACHE)


def confirm_catalogue(connection: sa.Connection) -> None:
    """Notes that the stored catalogue has been found up to date since the package was upgraded."""
    connection.execute(tables.catalogue.update().values(package_version=version(PACKAGE)))


def remove_catalogue(connection: sa.Connection) -> None:
    connection.execute(tables.catalogue.delete())
    changed(connection, CACHE)


def _installed_at_ms() -> int:
    return int(Path(str(distribution(PACKAGE).locate_file("genai_prices/data.py"))).stat().st_mtime * 1000)
