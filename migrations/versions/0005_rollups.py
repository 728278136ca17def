"""Rollups for reports."""

import sqlalchemy as sa
from alembic import op

from metering.db import Nanos

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "entry_blocks",
        sa.Column("block", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("earliest_ms", sa.BigInteger(), nullable=False),
        sa.Column("latest_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("block", name=op.f("pk_entry_blocks")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rollup_key_days",
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("requests", sa.BigInteger(), nullable=False),
        sa.Column("uncached_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("reasoning_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_requests", sa.BigInteger(), nullable=False),
        sa.Column("cost_nanos", Nanos(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.Column("estimated_amount_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint("start_ms", "key_id", "customer_id", name=op.f("pk_rollup_key_days")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rollup_key_hours",
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("requests", sa.BigInteger(), nullable=False),
        sa.Column("uncached_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("reasoning_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_requests", sa.BigInteger(), nullable=False),
        sa.Column("cost_nanos", Nanos(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.Column("estimated_amount_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint("start_ms", "key_id", "customer_id", name=op.f("pk_rollup_key_hours")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rollup_model_days",
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("upstream", sa.Text(), nullable=False),
        sa.Column("protocol", sa.Text(), nullable=False),
        sa.Column("service_tier", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("usage_source", sa.Text(), nullable=False),
        sa.Column("flags", sa.Text(), nullable=False),
        sa.Column("cost_rates_id", sa.BigInteger(), nullable=False),
        sa.Column("sell_rates_id", sa.BigInteger(), nullable=False),
        sa.Column("requests", sa.BigInteger(), nullable=False),
        sa.Column("uncached_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("reasoning_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_requests", sa.BigInteger(), nullable=False),
        sa.Column("cost_nanos", Nanos(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.Column("estimated_amount_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint(
            "start_ms",
            "key_id",
            "customer_id",
            "model",
            "upstream",
            "protocol",
            "service_tier",
            "kind",
            "outcome",
            "usage_source",
            "flags",
            "cost_rates_id",
            "sell_rates_id",
            name=op.f("pk_rollup_model_days"),
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rollup_tag_days",
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("tag_set_id", sa.BigInteger(), nullable=False),
        sa.Column("end_user_id", sa.BigInteger(), nullable=False),
        sa.Column("requests", sa.BigInteger(), nullable=False),
        sa.Column("uncached_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("reasoning_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_requests", sa.BigInteger(), nullable=False),
        sa.Column("cost_nanos", Nanos(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.Column("estimated_amount_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint(
            "start_ms", "key_id", "customer_id", "tag_set_id", "end_user_id", name=op.f("pk_rollup_tag_days")
        ),
        sqlite_with_rowid=False,
    )
