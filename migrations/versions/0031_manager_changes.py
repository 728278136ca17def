"""When each customer's managers last made changes, for their rate limit."""

import sqlalchemy as sa
from alembic import op

from metering.db import Json

revision = "0031"
down_revision = "0030"


def upgrade() -> None:
    op.create_table(
        "manager_changes",
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("times_ms", Json, nullable=False),
        sa.PrimaryKeyConstraint("customer_id", name=op.f("pk_manager_changes")),
    )
