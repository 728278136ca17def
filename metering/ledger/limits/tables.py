"""The tables of budgets, holds, credit and webhooks."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Json, Nanos, Serial, metadata

budgets = sa.Table(
    "budgets",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text),
    sa.Column("key_id", sa.Text, index=True),
    sa.Column("customer_id", sa.Text, index=True),
    sa.Column("limit_nanos", Nanos, nullable=False),
    sa.Column("period", sa.Text, nullable=False),
    sa.Column("hard", sa.Boolean, nullable=False),
    sa.Column("alert_percents", Json, nullable=False),
    sa.Column("counts_from_ms", sa.BigInteger, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
)

budget_totals = sa.Table(
    "budget_totals",
    metadata,
    sa.Column("budget_id", sa.Text, primary_key=True),
    sa.Column("period_start_ms", sa.BigInteger, primary_key=True),
    sa.Column("spent_nanos", Nanos, nullable=False),
)

# A hold is also a key's slot among its concurrent requests, so it may be for no money.
holds = sa.Table(
    "holds",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("worker_id", sa.Text, nullable=False),
    sa.Column("key_id", sa.Text, nullable=False),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("started_at_ms", sa.BigInteger, nullable=False),
    sa.Column("amount_nanos", Nanos, nullable=False),
)

rate_windows = sa.Table(
    "rate_windows",
    metadata,
    sa.Column("key_id", sa.Text, primary_key=True),
    sa.Column("seconds", Json, nullable=False),
)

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

webhooks = sa.Table(
    "webhooks",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("events", Json, nullable=False),
    sa.Column("enabled", sa.Boolean, nullable=False),
    sa.Column("secret", sa.Text, nullable=False),
    sa.Column("previous_secret", sa.Text),
    sa.Column("rotated_at_ms", sa.BigInteger),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
)

webhook_events = sa.Table(
    "webhook_events",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("once_digest", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
)

webhook_deliveries = sa.Table(
    "webhook_deliveries",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("webhook_id", sa.Text, nullable=False),
    sa.Column("event_id", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    # Null unless the delivery is pending. A worker claims a delivery by moving this past the end of its attempt.
    sa.Column("next_attempt_at_ms", sa.BigInteger, index=True),
    sa.Column("attempts", Json, nullable=False),
    sa.Index(None, "webhook_id", "id"),
)
