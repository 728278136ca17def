"""The tables that say which months' entries are in archives."""

import sqlalchemy as sa

from metering.db import Json, metadata

archives = sa.Table(
    "archives",
    metadata,
    sa.Column("period", sa.Text, primary_key=True),
    sa.Column("start_ms", sa.BigInteger, nullable=False),
    sa.Column("end_ms", sa.BigInteger, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("path", sa.Text, nullable=False),
    sa.Column("sha256", sa.Text, nullable=False),
    sa.Column("entries", sa.BigInteger, nullable=False),
    sa.Column("removed", sa.BigInteger, nullable=False),
    sa.Column("first_id", sa.BigInteger, nullable=False),
    sa.Column("last_id", sa.BigInteger, nullable=False),
    sa.Column("totals", Json, nullable=False),
    sa.Column("kept_digest", sa.Text),
    sa.Column("archived_at_ms", sa.BigInteger, nullable=False),
)

archived_events = sa.Table(
    "archived_events",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("record_id", sa.Text, nullable=False),
    sa.Column("end_user_id", sa.BigInteger),
    sqlite_with_rowid=False,
)
"""What it takes to know an imported event as a duplicate once its entry is gone."""
