"""Budgets, holds, credit and webhooks."""

import sqlalchemy as sa
from alembic import op

from metering.db import Nanos, Serial
from metering.db.migrate import append_only

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "balance_months",
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("bought_nanos", Nanos(), nullable=False),
        sa.Column("granted_nanos", Nanos(), nullable=False),
        sa.Column("used_nanos", Nanos(), nullable=False),
        sa.Column("refunded_nanos", Nanos(), nullable=False),
        sa.Column("billed_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint("customer_id", "start_ms", name=op.f("pk_balance_months")),
    )
    op.create_table(
        "budget_totals",
        sa.Column("budget_id", sa.Text(), nullable=False),
        sa.Column("period_start_ms", sa.BigInteger(), nullable=False),
        sa.Column("spent_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint("budget_id", "period_start_ms", name=op.f("pk_budget_totals")),
    )
    op.create_table(
        "budgets",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("key_id", sa.Text(), nullable=True),
        sa.Column("customer_id", sa.Text(), nullable=True),
        sa.Column("limit_nanos", Nanos(), nullable=False),
        sa.Column("period", sa.Text(), nullable=False),
        sa.Column("hard", sa.Boolean(), nullable=False),
        sa.Column("alert_percents", sa.Text(), nullable=False),
        sa.Column("counts_from_ms", sa.BigInteger(), nullable=False),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_budgets")),
    )
    op.create_index(op.f("ix_budgets_customer_id"), "budgets", ["customer_id"], unique=False)
    op.create_index(op.f("ix_budgets_key_id"), "budgets", ["key_id"], unique=False)
    op.create_table(
        "credits",
        sa.Column("number", Serial, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("alert_below_nanos", Nanos(), nullable=True),
        sa.Column("booked_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("from_invoice", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_credits")),
        sa.UniqueConstraint("customer_id", "id", "from_invoice", name=op.f("uq_credits_customer_id_id_from_invoice")),
    )
    op.create_table(
        "holds",
        sa.Column("request_id", sa.Text(), nullable=False),
        sa.Column("worker_id", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("started_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint("request_id", name=op.f("pk_holds")),
    )
    op.create_table(
        "rate_windows",
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key_id", name=op.f("pk_rate_windows")),
    )
    op.create_table(
        "webhook_deliveries",
        sa.Column("id", Serial, nullable=False),
        sa.Column("webhook_id", sa.Text(), nullable=False),
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("next_attempt_at_ms", sa.BigInteger(), nullable=True),
        sa.Column("attempts", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_webhook_deliveries")),
    )
    op.create_index(
        op.f("ix_webhook_deliveries_next_attempt_at_ms"), "webhook_deliveries", ["next_attempt_at_ms"], unique=False
    )
    op.create_index(
        op.f("ix_webhook_deliveries_webhook_id_id"), "webhook_deliveries", ["webhook_id", "id"], unique=False
    )
    op.create_table(
        "webhook_events",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("once_digest", sa.LargeBinary(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_webhook_events")),
        sa.UniqueConstraint("once_digest", name=op.f("uq_webhook_events_once_digest")),
    )
    op.create_table(
        "webhooks",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("events", sa.Text(), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("previous_secret", sa.Text(), nullable=True),
        sa.Column("rotated_at_ms", sa.BigInteger(), nullable=True),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_webhooks")),
    )
    append_only(op.get_bind(), "credits")
