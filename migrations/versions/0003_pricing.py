"""Prices, exchange rates, and the rates that entries point to."""

import sqlalchemy as sa
from alembic import op

from metering.db import Serial
from metering.db.migrate import append_only

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "exchange_rates",
        sa.Column("id", Serial, nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("ledger_currency", sa.Text(), nullable=False),
        sa.Column("rate", sa.Text(), nullable=False),
        sa.Column("effective_from_ms", sa.BigInteger(), nullable=False),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_exchange_rates")),
    )
    op.create_table(
        "prices",
        sa.Column("id", Serial, nullable=False),
        sa.Column("side", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=True),
        sa.Column("upstream", sa.Text(), nullable=True),
        sa.Column("service_tier", sa.Text(), nullable=True),
        sa.Column("above_input_tokens", sa.BigInteger(), nullable=True),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("rates", sa.Text(), nullable=False),
        sa.Column("markup_percent", sa.Text(), nullable=True),
        sa.Column("effective_from_ms", sa.BigInteger(), nullable=False),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_prices")),
    )
    op.create_table(
        "rates",
        sa.Column("id", Serial, nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_rates")),
        sa.UniqueConstraint("digest", name=op.f("uq_rates_digest")),
    )
    op.create_table(
        "price_withdrawals",
        sa.Column("id", Serial, nullable=False),
        sa.Column("price_id", sa.BigInteger(), nullable=False),
        sa.Column("effective_from_ms", sa.BigInteger(), nullable=False),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["price_id"], ["prices.id"], name=op.f("fk_price_withdrawals_price_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_price_withdrawals")),
    )
    op.create_index(op.f("ix_price_withdrawals_price_id"), "price_withdrawals", ["price_id"], unique=False)
    append_only(op.get_bind(), "exchange_rates")
    append_only(op.get_bind(), "prices")
    append_only(op.get_bind(), "rates")
    append_only(op.get_bind(), "price_withdrawals")
