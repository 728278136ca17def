"""When each customer's managers last made changes, for their rate limit."""

import sqlalchemy as sa
from alembic import op

revision = "0031"
down_revision = "0030"


def upgrade() -> None:
    op.create_table(
        "manager_changes",
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("times_ms", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("customer_id", name=op.f("pk_manager_changes")),
    )
