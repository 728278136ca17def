"""The tables of credit and balances."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Nanos, Serial, metadata

credits = sa.Table(
    "credits",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("amount_nanos", Nanos, nullable=False),
    sa.Column("reason", sa.Text),
    sa.Column("alert_below_nanos", Nanos),
    sa.Column("booked_at_ms", sa.BigInteger, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    # Operators choose the ids of credits and invoices choose those of billed amounts, so the two cannot collide.
    sa.Column("from_invoice", sa.Boolean, nullable=False),
    sa.UniqueConstraint("customer_id", "id", "from_invoice"),
    info=APPEND_ONLY,
)

balance_months = sa.Table(
    "balance_months",
    metadata,
    sa.Column("customer_id", sa.Text, primary_key=True),
    sa.Column("start_ms", sa.BigInteger, primary_key=True),
    sa.Column("bought_nanos", Nanos, nullable=False),
    sa.Column("granted_nanos", Nanos, nullable=False),
    sa.Column("used_nanos", Nanos, nullable=False),
    sa.Column("refunded_nanos", Nanos, nullable=False),
    sa.Column("billed_nanos", Nanos, nullable=False),
)
