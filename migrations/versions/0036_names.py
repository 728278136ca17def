"""Indexes by which pages find namesakes among customers and keys, and the keys that managers made."""

import sqlalchemy as sa
from alembic import op

revision = "0036"
down_revision = "0035"


def upgrade() -> None:
    op.create_index(op.f("ix_customers_name"), "customers", ["name"])
    op.create_index("ix_api_keys_by_name", "api_keys", ["name", "customer_id"])
    by_manager = sa.text("created_by IS NOT NULL")
    op.create_index(
        "ix_api_keys_of_managers", "api_keys", ["customer_id"], sqlite_where=by_manager, postgresql_where=by_manager
    )
