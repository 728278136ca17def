"""A customer's limits, tokens a minute, budgets by tag and end user, and who made a key or a budget."""

import sqlalchemy as sa
from alembic import op

revision = "0030"
down_revision = "0029"


def upgrade() -> None:
    for name in ("models", "upstreams"):
        op.add_column("customers", sa.Column(name, sa.Text(), nullable=False, server_default="[]"))
    for name in ("max_output_tokens", "requests_per_minute", "tokens_per_minute", "max_concurrent"):
        op.add_column("customers", sa.Column(name, sa.Integer()))
    op.add_column("api_keys", sa.Column("tokens_per_minute", sa.Integer()))
    op.add_column("api_keys", sa.Column("created_by", sa.Text()))
    for name in ("tag", "end_user", "created_by"):
        op.add_column("budgets", sa.Column(name, sa.Text()))
