"""The country of the seller and of each customer."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"


def upgrade() -> None:
    op.add_column("customers", sa.Column("country", sa.Text))
    op.add_column("seller", sa.Column("country", sa.Text))
