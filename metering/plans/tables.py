"""The tables of plans and subscriptions."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Json, Nanos, Serial, metadata

SUBSCRIPTIONS = "subscriptions"
"""The name under which copies of the subscriptions are cached."""

plans = sa.Table(
    "plans",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("fee_nanos", Nanos, nullable=False),
    sa.Column("included_nanos", Nanos, nullable=False),
    sa.Column("minimum_nanos", Nanos, nullable=False),
    sa.Column("discounts", Json, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    info=APPEND_ONLY,
)

subscriptions = sa.Table(
    "subscriptions",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("customer_id", sa.Text, nullable=False),
    sa.Column("plan_id", sa.Text, sa.ForeignKey(plans.c.id)),
    sa.Column("starts_at_ms", sa.BigInteger, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    sa.UniqueConstraint("customer_id", "id"),
    info=APPEND_ONLY,
)
