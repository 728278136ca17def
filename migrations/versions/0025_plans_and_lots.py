"""Plans and subscriptions, credit that expires or is sold by invoice, and the balances that follow from them."""

import sqlalchemy as sa
from alembic import op

from metering.db import Nanos, Serial
from metering.db.migrate import append_only

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    op.create_table(
        "plans",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("fee_nanos", Nanos(), nullable=False),
        sa.Column("included_nanos", Nanos(), nullable=False),
        sa.Column("minimum_nanos", Nanos(), nullable=False),
        sa.Column("discounts", sa.Text(), nullable=False),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_plans")),
    )
    op.create_table(
        "subscriptions",
        sa.Column("number", Serial, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("plan_id", sa.Text(), nullable=True),
        sa.Column("starts_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["plan_id"], ["plans.id"], name=op.f("fk_subscriptions_plan_id")),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_subscriptions")),
        sa.UniqueConstraint("customer_id", "id", name=op.f("uq_subscriptions_customer_id_id")),
    )
    op.create_table(
        "lot_events",
        sa.Column("number", Serial, nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("credit_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_lot_events")),
    )
    op.create_index(op.f("ix_lot_events_customer_id_credit_id"), "lot_events", ["customer_id", "credit_id"])
    for table in ("plans", "subscriptions", "lot_events"):
        append_only(op.get_bind(), table)
    op.create_table(
        "usage_spans",
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("month_ms", sa.BigInteger(), nullable=False),
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint("customer_id", "month_ms", "start_ms", name=op.f("pk_usage_spans")),
    )
    op.create_table(
        "cached_balances",
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("since_ms", sa.BigInteger(), nullable=False),
        sa.Column("boundaries_ms", sa.Text(), nullable=False),
        sa.Column("balance_nanos", Nanos(), nullable=False),
        sa.Column("from_ms", sa.BigInteger(), nullable=False),
        sa.Column("until_ms", sa.BigInteger(), nullable=False),
        sa.Column("is_linear", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("customer_id", name=op.f("pk_cached_balances")),
    )
    op.create_index(op.f("ix_cached_balances_until_ms"), "cached_balances", ["until_ms"])
    op.add_column("credits", sa.Column("expires_at_ms", sa.BigInteger(), nullable=True))
    for name in ("invoice", "credit_on", "lot_id"):
        op.add_column("credits", sa.Column(name, sa.Text(), nullable=True))
    op.create_index(op.f("ix_credits_expires_at_ms"), "credits", ["expires_at_ms"])
    op.add_column("invoices", sa.Column("credit_id", sa.Text(), nullable=True))
    op.add_column("invoices", sa.Column("fee_nanos", Nanos(), nullable=False, server_default=sa.text("0")))
    by_hand = sa.text("kind IN ('adjustment', 'credit_note')")
    columns = ["customer_id", "booked_at_ms"]
    op.create_index("ix_entries_adjustments", "entries", columns, sqlite_where=by_hand, postgresql_where=by_hand)
