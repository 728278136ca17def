"""Periods, invoices and credit notes."""

import sqlalchemy as sa
from alembic import op

from metering.db import Nanos, Serial
from metering.db.migrate import append_only

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "invoices",
        sa.Column("position", Serial, autoincrement=False, nullable=False),
        sa.Column("number", sa.Text(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("period", sa.Text(), nullable=False),
        sa.Column("issued_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("due_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("seller", sa.Text(), nullable=True),
        sa.Column("buyer", sa.Text(), nullable=False),
        sa.Column("lines", sa.Text(), nullable=False),
        sa.Column("exact_nanos", Nanos(), nullable=False),
        sa.Column("estimated_nanos", Nanos(), nullable=False),
        sa.Column("unpriced_requests", sa.BigInteger(), nullable=False),
        sa.Column("subtotal_nanos", Nanos(), nullable=False),
        sa.Column("credit_applied_nanos", Nanos(), nullable=False),
        sa.Column("grants_applied_nanos", Nanos(), nullable=False),
        sa.Column("tax_percent", sa.Text(), nullable=False),
        sa.Column("tax_nanos", Nanos(), nullable=False),
        sa.Column("tax_note", sa.Text(), nullable=True),
        sa.Column("total_nanos", Nanos(), nullable=False),
        sa.Column("credit_note_id", sa.Text(), nullable=True),
        sa.Column("corrects", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("position", name=op.f("pk_invoices")),
        sa.UniqueConstraint("credit_note_id", name=op.f("uq_invoices_credit_note_id")),
        sa.UniqueConstraint("number", name=op.f("uq_invoices_number")),
        sa.UniqueConstraint("series", "sequence", name=op.f("uq_invoices_series_sequence")),
    )
    op.create_index(op.f("ix_invoices_corrects"), "invoices", ["corrects"], unique=False)
    op.create_index(
        op.f("ix_invoices_customer_id_period"),
        "invoices",
        ["customer_id", "period"],
        unique=True,
        sqlite_where=sa.text("kind = 'invoice'"),
        postgresql_where=sa.text("kind = 'invoice'"),
    )
    op.create_index(op.f("ix_invoices_customer_id_position"), "invoices", ["customer_id", "position"], unique=False)
    op.create_index(op.f("ix_invoices_period_position"), "invoices", ["period", "position"], unique=False)
    op.create_table(
        "periods",
        sa.Column("period", sa.Text(), nullable=False),
        sa.Column("closed_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("overridden", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("period", name=op.f("pk_periods")),
    )
    op.create_table(
        "invoice_runs",
        sa.Column("period", sa.Text(), nullable=False),
        sa.Column("finished_at_ms", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["period"], ["periods.period"], name=op.f("fk_invoice_runs_period")),
        sa.PrimaryKeyConstraint("period", name=op.f("pk_invoice_runs")),
    )
    op.create_table(
        "period_digests",
        sa.Column("period", sa.Text(), nullable=False),
        sa.Column("entries", sa.BigInteger(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["period"], ["periods.period"], name=op.f("fk_period_digests_period")),
        sa.PrimaryKeyConstraint("period", name=op.f("pk_period_digests")),
    )
    append_only(op.get_bind(), "invoices")
    append_only(op.get_bind(), "periods")
    append_only(op.get_bind(), "invoice_runs")
    append_only(op.get_bind(), "period_digests")
