"""The events and the changes of write-offs are append-only. The other two tables follow from the events."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Nanos, Serial, metadata

receivable_events = sa.Table(
    "receivable_events",
    metadata,
    sa.Column("position", Serial, primary_key=True),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("amount_nanos", Nanos, nullable=False),
    sa.Column("number", sa.Text),
    sa.Column("due_at_ms", sa.BigInteger),
    sa.Column("corrects", sa.Text),
    sa.Column("credit_id", sa.Text),
    sa.Column("payment_id", sa.Text, unique=True),
    sa.Column("reverses", sa.Text, unique=True),
    sa.Column("received_on", sa.Text),
    sa.Column("reference", sa.Text),
    sa.Column("reason", sa.Text),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    sa.Column("booked_at_ms", sa.BigInteger, nullable=False, index=True),
    sa.Index(None, "customer_id", "position"),
    info=APPEND_ONLY,
)

write_offs = sa.Table(
    "write_offs",
    metadata,
    sa.Column("event_position", sa.BigInteger, primary_key=True),
    sa.Column("number", sa.Text, primary_key=True),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("amount_nanos", Nanos, nullable=False),
    sa.Column("booked_at_ms", sa.BigInteger, nullable=False, index=True),
    info=APPEND_ONLY,
)
"""Each change of what is written off on an invoice. The amount is negative if a write-off was undone."""

receivables = sa.Table(
    "receivables",
    metadata,
    sa.Column("number", sa.Text, primary_key=True),
    sa.Column("customer_id", sa.Text, nullable=False, index=True),
    sa.Column("standing", sa.Text, nullable=False),
    sa.Column("total_nanos", Nanos, nullable=False),
    sa.Column("due_nanos", Nanos, nullable=False),
    sa.Column("written_off_nanos", Nanos, nullable=False),
    sa.Column("due_at_ms", sa.BigInteger, nullable=False),
    sa.Column("announced_overdue", sa.Boolean, nullable=False),
    sa.Index(None, "standing", "announced_overdue", "due_at_ms"),
)
"""Where each tracked invoice stands."""

debtors = sa.Table(
    "debtors",
    metadata,
    sa.Column("customer_id", sa.Text, primary_key=True),
    sa.Column("unapplied_nanos", Nanos, nullable=False),
    sa.Column("unapplied_due_at_ms", sa.BigInteger),
    sa.Column("oldest_due_at_ms", sa.BigInteger),
    sa.Column("oldest_number", sa.Text),
)
"""Where each customer stands. `oldest_number` is null if the oldest debt is a negative `unapplied`."""
