"""The tables of budgets and rate limits."""

import sqlalchemy as sa

from metering.db import Json, Nanos, metadata
from metering.ledger.tables import holds

# Admission sums only the holds of the customers that it decides for.
sa.Index(None, holds.c.customer_id)

budgets = sa.Table(
    "budgets",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text),
    sa.Column("key_id", sa.Text, index=True),
    sa.Column("customer_id", sa.Text, index=True),
    sa.Column("limit_nanos", Nanos, nullable=False),
    sa.Column("period", sa.Text, nullable=False),
    sa.Column("hard", sa.Boolean, nullable=False),
    sa.Column("alert_percents", Json, nullable=False),
    sa.Column("counts_from_ms", sa.BigInteger, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    sa.Column("tag", sa.Text),
    sa.Column("end_user", sa.Text),
    sa.Column("created_by", sa.Text),
)

budget_totals = sa.Table(
    "budget_totals",
    metadata,
    sa.Column("budget_id", sa.Text, primary_key=True),
    sa.Column("period_start_ms", sa.BigInteger, primary_key=True),
    sa.Column("spent_nanos", Nanos, nullable=False),
)

BY_BUDGET = sa.column("end_user_id", sa.BigInteger) > sa.literal_column("0")
"""True of every row. Only a query with this condition can use the index by budget, so admission cannot be planned to
walk through all of a budget's end users, whatever the database's statistics say."""

end_user_totals = sa.Table(
    "end_user_totals",
    metadata,
    sa.Column("end_user_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("budget_id", sa.Text, primary_key=True),
    sa.Column("period_start_ms", sa.BigInteger, primary_key=True),
    sa.Column("spent_nanos", Nanos, nullable=False),
    sa.Index(
        "ix_end_user_totals_by_budget",
        *("budget_id", "period_start_ms", "spent_nanos"),
        sqlite_where=sa.text(str(BY_BUDGET)),
        postgresql_where=sa.text(str(BY_BUDGET)),
    ),
)
"""In place of `budget_totals`, for a budget that is for each end user separately."""

rate_windows = sa.Table(
    "rate_windows",
    metadata,
    # The column keeps its released name, since replicas of that release use it during an upgrade.
    sa.Column("key_id", sa.Text, key="id", primary_key=True),
    sa.Column("seconds", Json, nullable=False),
)
