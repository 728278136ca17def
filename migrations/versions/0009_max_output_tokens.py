"""A key's cap on the output tokens of each request."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("api_keys", sa.Column("max_output_tokens", sa.Integer(), nullable=True))
