"""The ledger's own tables."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Json, Nanos, Serial, interned_table, metadata

books = sa.Table(
    "books",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("ledger_id", sa.Text, nullable=False),
    sa.Column("last_entry_id", sa.BigInteger, nullable=False),
    sa.Column("closed_until_ms", sa.BigInteger, nullable=False),
    sa.Column("currency", sa.Text, nullable=False),
    sa.Column("timezone", sa.Text, nullable=False),
)

BLOCK_SIZE = 4_096
"""An entry is in the block `id // BLOCK_SIZE`."""

IS_FLAGGED = sa.text("flags <> ''")
"""A query must have this very condition for SQLite to use the index of flagged entries."""
IS_ADJUSTMENT_OR_NOTE = sa.text("kind IN ('adjustment', 'credit_note')")
"""The same goes for their index."""
_IN_BATCH = sa.text("batch_id IS NOT NULL")
_HAS_PROVIDERS_ID = sa.text("upstream_response_id IS NOT NULL")

# Entries have no foreign keys: nothing that they point to is ever deleted, and each check would slow the writer.
entries = sa.Table(
    "entries",
    metadata,
    sa.Column("id", Serial, primary_key=True, autoincrement=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("request_id", sa.Text),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("record_id", sa.Text),
    sa.Column("key_id", sa.Text),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("upstream", sa.Text),
    sa.Column("provider", sa.Text),
    sa.Column("protocol", sa.Text),
    sa.Column("requested_model", sa.Text),
    sa.Column("model", sa.Text),
    sa.Column("service_tier", sa.Text),
    sa.Column("upstream_response_id", sa.Text),
    sa.Column("status", sa.Integer),
    sa.Column("stream", sa.Boolean, nullable=False),
    sa.Column("started_at_ms", sa.BigInteger, nullable=False),
    sa.Column("settled_at_ms", sa.BigInteger, nullable=False),
    sa.Column("booked_at_ms", sa.BigInteger, nullable=False),
    sa.Column("first_token_ms", sa.BigInteger),
    sa.Column("outcome", sa.Text),
    sa.Column("usage_source", sa.Text, nullable=False),
    sa.Column("flags", sa.Text, nullable=False),
    sa.Column("uncached_input_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_read_tokens", sa.BigInteger, nullable=False),
    sa.Column("cache_write_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("reasoning_tokens", sa.BigInteger, nullable=False),
    sa.Column("details", Json),
    sa.Column("cost_nanos", Nanos),
    sa.Column("amount_nanos", Nanos),
    sa.Column("reported_cost", sa.Text),
    sa.Column("cost_rates_id", sa.BigInteger),
    sa.Column("sell_rates_id", sa.BigInteger),
    sa.Column("tag_set_id", sa.BigInteger),
    sa.Column("end_user_id", sa.BigInteger),
    sa.Column("corrects", sa.BigInteger),
    sa.Column("reason", sa.Text),
    sa.Column("category", sa.Text),
    sa.Column("units", Json),
    sa.Column("region", sa.Text),
    sa.Column("parent_request_id", sa.Text),
    sa.Column("unread", Json),
    sa.Column("steps", Json),
    sa.Column("batch_id", sa.Text),
    sa.UniqueConstraint("request_id", "revision", "kind"),
    sa.Index(
        None,
        "record_id",
        unique=True,
        sqlite_where=sa.text("record_id IS NOT NULL"),
        postgresql_where=sa.text("record_id IS NOT NULL"),
    ),
    sa.Index(
        None,
        "parent_request_id",
        sqlite_where=sa.text("parent_request_id IS NOT NULL"),
        postgresql_where=sa.text("parent_request_id IS NOT NULL"),
    ),
    # Providers' ids are random, so a plain index would have each entry dirty a page of its own. Sorted by block first,
    # the writer stays within the last few pages, and a search looks once in each block.
    sa.Index(
        "ix_entries_upstream_response_id",
        sa.text(f"(id / {BLOCK_SIZE})"),
        "upstream_response_id",
        sqlite_where=_HAS_PROVIDERS_ID,
        postgresql_where=_HAS_PROVIDERS_ID,
    ),
    sa.Index(None, "batch_id", sqlite_where=_IN_BATCH, postgresql_where=_IN_BATCH),
    sa.Index(
        "ix_entries_flagged", "model", "flags", "booked_at_ms", sqlite_where=IS_FLAGGED, postgresql_where=IS_FLAGGED
    ),
    sa.Index(
        "ix_entries_adjustments",
        "customer_id",
        "booked_at_ms",
        sqlite_where=IS_ADJUSTMENT_OR_NOTE,
        postgresql_where=IS_ADJUSTMENT_OR_NOTE,
    ),
    sa.Index(None, "booked_at_ms"),
    sa.Index(None, "key_id", "id"),
    sa.Index(None, "customer_id", "id"),
    sa.Index(None, "customer_id", "booked_at_ms"),
    info=APPEND_ONLY,
)

end_users = interned_table("end_users")
"""`text` is the name, and null once it has been forgotten."""

tag_sets = interned_table("tag_sets", info=APPEND_ONLY)
"""`text` is the tags as a JSON object. `tag_values` holds the same, one row to a tag."""

tag_values = sa.Table(
    "tag_values",
    metadata,
    sa.Column("tag_set_id", sa.BigInteger, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
    sa.Index(None, "name", "value"),
    info=APPEND_ONLY,
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("lease_until_ms", sa.BigInteger, nullable=False),
    # Every request that the worker started before this is in `entries`, `open_requests` or `set_aside`.
    sa.Column("caught_up_to_ms", sa.BigInteger, nullable=False),
    sa.Column("backlog_bytes", sa.BigInteger, nullable=False),
)

open_requests = sa.Table(
    "open_requests",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("worker_id", sa.Text, nullable=False, index=True),
    sa.Column("started_at_ms", sa.BigInteger, nullable=False),
    sa.Column("record", sa.Text, nullable=False),
)

set_aside = sa.Table(
    "set_aside",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("set_aside_at_ms", sa.BigInteger, nullable=False),
    sa.Column("started_at_ms", sa.BigInteger),
    sa.Column("request_id", sa.Text),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
)

stored_objects = sa.Table(
    "stored_objects",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("upstream", sa.Text, primary_key=True),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("key_id", sa.Text, nullable=False),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
    sa.Column("summary", Json),
)

refusals = sa.Table(
    "refusals",
    metadata,
    sa.Column("hour_ms", sa.BigInteger, primary_key=True, autoincrement=False),
    # Empty where the key is not known, since a primary key cannot hold a null.
    sa.Column("key_id", sa.Text, primary_key=True),
    sa.Column("status", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("code", sa.Text, primary_key=True),
    sa.Column("customer_id", sa.Text),
    sa.Column("requests", sa.BigInteger, nullable=False),
    sa.Index(None, "customer_id", "hour_ms"),
)

refusal_batches = sa.Table(
    "refusal_batches",
    metadata,
    sa.Column("worker_id", sa.Text, primary_key=True),
    sa.Column("last_number", sa.BigInteger, nullable=False),
)
"""The last batch that each worker added to `refusals`, so that a retry after a lost commit reply is idempotent."""

# A hold is also a slot among the concurrent requests, and a reservation of tokens, so it may be for no money.
holds = sa.Table(
    "holds",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("worker_id", sa.Text, nullable=False),
    sa.Column("key_id", sa.Text, nullable=False),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("started_at_ms", sa.BigInteger, nullable=False),
    sa.Column("amount_nanos", Nanos, nullable=False),
    sa.Column("tags", Json),
    sa.Column("end_user", sa.Text),
    sa.Column("tokens", sa.Integer),
)

unsynced_bounds = sa.Table(
    "unsynced_bounds",
    metadata,
    sa.Column("customer_id", sa.Text, primary_key=True),
    sa.Column("worker_id", sa.Text, sa.ForeignKey(workers.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("amount_nanos", Nanos, nullable=False),
)
"""The most that a crash of PostgreSQL could lose of a worker's holds for a customer: see `budgets.unsynced_holds`."""

intact_workers = sa.Table(
    "intact_workers",
    metadata,
    sa.Column("worker_id", sa.Text, sa.ForeignKey(workers.c.id, ondelete="CASCADE"), primary_key=True),
)
"""Those that have lost no hold. It is UNLOGGED, so it is empty after a crash, and on a standby that takes over."""
