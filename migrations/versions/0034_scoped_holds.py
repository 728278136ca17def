"""Holds that know their tags, end user and tokens, and a total for each end user."""

import sqlalchemy as sa
from alembic import op

from metering.db import Nanos

revision = "0034"
down_revision = "0033"


def upgrade() -> None:
    op.add_column("holds", sa.Column("tags", sa.Text()))
    op.add_column("holds", sa.Column("end_user", sa.Text()))
    op.add_column("holds", sa.Column("tokens", sa.Integer()))
    op.create_table(
        "end_user_totals",
        sa.Column("end_user_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("budget_id", sa.Text(), nullable=False),
        sa.Column("period_start_ms", sa.BigInteger(), nullable=False),
        sa.Column("spent_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint("end_user_id", "budget_id", "period_start_ms", name=op.f("pk_end_user_totals")),
    )
    every_row = sa.text("end_user_id > 0")
    op.create_index(
        "ix_end_user_totals_by_budget",
        "end_user_totals",
        ["budget_id", "period_start_ms", "spent_nanos"],
        sqlite_where=every_row,
        postgresql_where=every_row,
    )
