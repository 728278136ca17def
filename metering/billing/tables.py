"""Billing's tables. All but `seller` are append-only: a step of the month end is done once its row exists."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Json, Nanos, Serial, metadata

periods = sa.Table(
    "periods",
    metadata,
    sa.Column("period", sa.Text, primary_key=True),
    sa.Column("closed_at_ms", sa.BigInteger, nullable=False),
    sa.Column("overridden", Json, nullable=False),
    info=APPEND_ONLY,
)

period_digests = sa.Table(
    "period_digests",
    metadata,
    sa.Column("period", sa.Text, sa.ForeignKey("periods.period"), primary_key=True),
    sa.Column("entries", sa.BigInteger, nullable=False),
    sa.Column("sha256", sa.Text, nullable=False),
    info=APPEND_ONLY,
)

invoice_runs = sa.Table(
    "invoice_runs",
    metadata,
    sa.Column("period", sa.Text, sa.ForeignKey("periods.period"), primary_key=True),
    sa.Column("finished_at_ms", sa.BigInteger, nullable=False),
    info=APPEND_ONLY,
)

invoices = sa.Table(
    "invoices",
    metadata,
    sa.Column("position", Serial, primary_key=True, autoincrement=False),
    sa.Column("number", sa.Text, nullable=False, unique=True),
    sa.Column("series", sa.Text, nullable=False),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("period", sa.Text, nullable=False),
    sa.Column("issued_at_ms", sa.BigInteger, nullable=False),
    sa.Column("due_at_ms", sa.BigInteger, nullable=False),
    sa.Column("currency", sa.Text, nullable=False),
    sa.Column("seller", Json),
    sa.Column("buyer", Json, nullable=False),
    sa.Column("lines", Json, nullable=False),
    sa.Column("exact_nanos", Nanos, nullable=False),
    sa.Column("estimated_nanos", Nanos, nullable=False),
    sa.Column("unpriced_requests", sa.BigInteger, nullable=False),
    sa.Column("subtotal_nanos", Nanos, nullable=False),
    sa.Column("credit_applied_nanos", Nanos, nullable=False),
    sa.Column("grants_applied_nanos", Nanos, nullable=False),
    sa.Column("tax_percent", sa.Text, nullable=False),
    sa.Column("tax_nanos", Nanos, nullable=False),
    sa.Column("tax_note", sa.Text),
    sa.Column("total_nanos", Nanos, nullable=False),
    sa.Column("credit_note_id", sa.Text, unique=True),
    sa.Column("corrects", sa.Text, index=True),
    sa.Column("reason", sa.Text),
    sa.Column("taxes", Json),
    sa.Column("credit_id", sa.Text),
    sa.Column("fee_nanos", Nanos, nullable=False, server_default=sa.text("0")),
    sa.UniqueConstraint("series", "sequence"),
    sa.Index("ix_invoices_of_months", "period", "position", "number", "customer_id", "total_nanos", "corrects"),
    sa.Index(None, "customer_id", "position"),
    sa.Index(
        None,
        "customer_id",
        "period",
        unique=True,
        sqlite_where=sa.text("kind = 'invoice'"),
        postgresql_where=sa.text("kind = 'invoice'"),
    ),
    info=APPEND_ONLY,
)
"""Invoices and credit notes. `series` is the prefix of `number`, and `sequence` counts within it."""

seller = sa.Table(
    "seller",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("address", sa.Text, nullable=False),
    sa.Column("tax_id", sa.Text),
    sa.Column("email", sa.Text),
    sa.Column("payment_details", sa.Text),
    sa.Column("country", sa.Text),
)
"""At most one row. It may change, since each document keeps a copy."""
