"""The tables of credit and balances."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Json, Nanos, Serial, metadata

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
    sa.Column("expires_at_ms", sa.BigInteger, index=True),
    sa.Column("invoice", sa.Text),
    sa.Column("credit_on", sa.Text),
    sa.Column("lot_id", sa.Text),
    sa.UniqueConstraint("customer_id", "id", "from_invoice"),
    info=APPEND_ONLY,
)

lot_events = sa.Table(
    "lot_events",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("credit_id", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
    sa.Index(None, "customer_id", "credit_id"),
    info=APPEND_ONLY,
)
"""What befalls a lot: `void`, `expiry_announced`, or its credit invoice becomes `paid`, `unpaid` or `written_off`."""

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

usage_spans = sa.Table(
    "usage_spans",
    metadata,
    sa.Column("customer_id", sa.Text, primary_key=True),
    sa.Column("month_ms", sa.BigInteger, primary_key=True),
    sa.Column("start_ms", sa.BigInteger, primary_key=True),
    sa.Column("amount_nanos", Nanos, nullable=False),
)
"""Requests' amounts, by the month in which they are booked and the span in which they started: see `credits.spans`."""

cached_balances = sa.Table(
    "cached_balances",
    metadata,
    sa.Column("customer_id", sa.Text, primary_key=True),
    sa.Column("since_ms", sa.BigInteger, nullable=False),
    sa.Column("boundaries_ms", Json, nullable=False),
    sa.Column("balance_nanos", Nanos, nullable=False),
    sa.Column("from_ms", sa.BigInteger, nullable=False),
    sa.Column("until_ms", sa.BigInteger, nullable=False, index=True),
    sa.Column("is_linear", sa.Boolean, nullable=False),
)
"""A row for each customer with a subscription, or a lot that can end. Its `usage_spans` are kept from `since_ms` on."""
