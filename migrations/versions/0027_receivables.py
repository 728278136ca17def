"""Receivables, and the suspension of customers. Earlier invoices have no event, and so are untracked."""

import sqlalchemy as sa
from alembic import op

from metering.db import Nanos, Serial
from metering.db.migrate import append_only

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    op.create_table(
        "debtors",
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("unapplied_nanos", Nanos(), nullable=False),
        sa.Column("unapplied_due_at_ms", sa.BigInteger(), nullable=True),
        sa.Column("oldest_due_at_ms", sa.BigInteger(), nullable=True),
        sa.Column("oldest_number", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("customer_id", name=op.f("pk_debtors")),
    )
    op.create_table(
        "receivable_events",
        sa.Column("position", Serial, nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.Column("number", sa.Text(), nullable=True),
        sa.Column("due_at_ms", sa.BigInteger(), nullable=True),
        sa.Column("corrects", sa.Text(), nullable=True),
        sa.Column("credit_id", sa.Text(), nullable=True),
        sa.Column("payment_id", sa.Text(), nullable=True),
        sa.Column("reverses", sa.Text(), nullable=True),
        sa.Column("received_on", sa.Text(), nullable=True),
        sa.Column("reference", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("created_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("booked_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("position", name=op.f("pk_receivable_events")),
        sa.UniqueConstraint("payment_id", name=op.f("uq_receivable_events_payment_id")),
        sa.UniqueConstraint("reverses", name=op.f("uq_receivable_events_reverses")),
    )
    op.create_index(op.f("ix_receivable_events_booked_at_ms"), "receivable_events", ["booked_at_ms"], unique=False)
    op.create_index(
        op.f("ix_receivable_events_customer_id_position"),
        "receivable_events",
        ["customer_id", "position"],
        unique=False,
    )
    op.create_table(
        "receivables",
        sa.Column("number", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("standing", sa.Text(), nullable=False),
        sa.Column("total_nanos", Nanos(), nullable=False),
        sa.Column("due_nanos", Nanos(), nullable=False),
        sa.Column("written_off_nanos", Nanos(), nullable=False),
        sa.Column("due_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("announced_overdue", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_receivables")),
    )
    op.create_index(op.f("ix_receivables_customer_id"), "receivables", ["customer_id"], unique=False)
    op.create_index(
        op.f("ix_receivables_standing_announced_overdue_due_at_ms"),
        "receivables",
        ["standing", "announced_overdue", "due_at_ms"],
        unique=False,
    )
    op.create_table(
        "write_offs",
        sa.Column("event_position", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.Column("booked_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("event_position", "number", name=op.f("pk_write_offs")),
    )
    op.create_index(op.f("ix_write_offs_booked_at_ms"), "write_offs", ["booked_at_ms"], unique=False)
    op.add_column("customers", sa.Column("suspended", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("customers", sa.Column("suspend_after_days", sa.Integer(), nullable=True))
    append_only(op.get_bind(), "receivable_events")
    append_only(op.get_bind(), "write_offs")
