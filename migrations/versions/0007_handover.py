"""What has been handed to other systems."""

import sqlalchemy as sa
from alembic import op

from metering.db import Nanos
from metering.db.migrate import append_only

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "accepted_differences",
        sa.Column("entry_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("period", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("upstreams", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint("entry_id", name=op.f("pk_accepted_differences")),
    )
    op.create_index(op.f("ix_accepted_differences_period"), "accepted_differences", ["period"], unique=False)
    op.create_table(
        "stripe_objects",
        sa.Column("mode", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("our_id", sa.Text(), nullable=False),
        sa.Column("stripe_id", sa.Text(), nullable=False),
        sa.Column("linked_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("mode", "kind", "our_id", name=op.f("pk_stripe_objects")),
    )
    append_only(op.get_bind(), "accepted_differences")
