"""What each change of a cached table touched, and the order in which keys are listed."""

import sqlalchemy as sa
from alembic import op

revision = "0035"
down_revision = "0034"


def upgrade() -> None:
    op.create_table(
        "changes",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", "number", "kind", "id", name=op.f("pk_changes")),
    )
    op.create_index("ix_api_keys_by_age", "api_keys", ["created_at_ms", "id"])
