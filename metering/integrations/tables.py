"""What has been sent to Stripe."""

import sqlalchemy as sa

from metering.db import metadata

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
