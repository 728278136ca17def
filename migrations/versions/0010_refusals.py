"""Counts of the requests that the proxy refuses."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "refusals",
        sa.Column("hour_ms", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("status", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=True),
        sa.Column("requests", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("hour_ms", "key_id", "status", "code", name=op.f("pk_refusals")),
    )
    op.create_index(op.f("ix_refusals_customer_id_hour_ms"), "refusals", ["customer_id", "hour_ms"], unique=False)
    op.create_table(
        "refusal_batches",
        sa.Column("worker_id", sa.Text(), nullable=False),
        sa.Column("last_number", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("worker_id", name=op.f("pk_refusal_batches")),
    )
