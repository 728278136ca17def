"""One schema on SQLite and PostgreSQL, through SQLAlchemy Core on a synchronous engine.

What always holds: a transaction commits whole or not at all; a database that is down, hung or locked shows as
`DatabaseUnavailable` and never as a wrong answer; and no amount passes through a float, however large a total grows.
"""

from metering.db.caches import Cached
from metering.db.changes import changed
from metering.db.columns import APPEND_ONLY, Json, Nanos, Serial, exact_add, exact_sum, metadata, wide_sum
from metering.db.engine import Database, DatabaseUnavailable, upsert
from metering.db.interning import intern, interned_table

DatabaseAway = DatabaseUnavailable  # Its released name.

__all__ = [
    "APPEND_ONLY",
    "Cached",
    "Database",
    "DatabaseAway",
    "DatabaseUnavailable",
    "Json",
    "Nanos",
    "Serial",
    "changed",
    "exact_add",
    "exact_sum",
    "intern",
    "interned_table",
    "metadata",
    "upsert",
    "wide_sum",
]
