"""What has been agreed with providers, and what has been sent to Stripe."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Json, Nanos, metadata

accepted_differences = sa.Table(
    "accepted_differences",
    metadata,
    sa.Column("entry_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("period", sa.Text, nullable=False, index=True),
    sa.Column("scope", sa.Text, nullable=False),
    sa.Column("upstreams", Json, nullable=False),
    sa.Column("cause", sa.Text, nullable=False),
    sa.Column("currency", sa.Text, nullable=False),
    sa.Column("amount_nanos", Nanos, nullable=False),
    info=APPEND_ONLY,
)
"""Each cost adjustment that a reconciliation booked, in the provider's currency. The entry has it in the ledger's."""

stripe_objects = sa.Table(
    "stripe_objects",
    metadata,
    sa.Column("mode", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("our_id", sa.Text, primary_key=True),
    sa.Column("stripe_id", sa.Text, nullable=False),
    sa.Column("linked_at_ms", sa.BigInteger, nullable=False),
)
"""`mode` is `test` or `live`, and `kind` is `customer` or `document`. A document has a row once it is final there."""
