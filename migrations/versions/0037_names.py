"""Indexes by which pages list keys, and find namesakes and the keys that managers made."""

import sqlalchemy as sa
from alembic import op

revision = "0037"
down_revision = "0036"


def upgrade() -> None:
    op.create_index(op.f("ix_customers_name"), "customers", ["name"])
    op.create_index("ix_api_keys_by_name", "api_keys", ["name", "customer_id"])
    op.create_index("ix_api_keys_by_revocation", "api_keys", ["revoked_at_ms", "created_at_ms", "id"])
    by_manager = sa.text("created_by IS NOT NULL")
    op.create_index(
        "ix_api_keys_of_managers", "api_keys", ["customer_id"], sqlite_where=by_manager, postgresql_where=by_manager
    )
