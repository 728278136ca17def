"""A sell price may be for a plan."""

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"


def upgrade() -> None:
    op.add_column("prices", sa.Column("plan_id", sa.Text(), nullable=True))
