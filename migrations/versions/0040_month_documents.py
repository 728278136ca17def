"""The index of a month's documents holds what their lists count and sum, so that no document's lines are read."""

from alembic import op

revision = "0040"
down_revision = "0039"


def upgrade() -> None:
    op.create_index(
        "ix_invoices_of_months", "invoices", ["period", "position", "number", "customer_id", "total_nanos", "corrects"]
    )
    op.drop_index(op.f("ix_invoices_period_position"), "invoices")
