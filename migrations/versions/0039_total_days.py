"""A rollup over all keys and customers. It is summed from `rollup_model_days`, which archived months keep too."""

import sqlalchemy as sa
from alembic import op

from metering.db import Nanos, exact_sum, wide_sum

revision = "0039"
down_revision = "0038"

TEXTS = ("model", "upstream", "protocol", "service_tier", "kind", "outcome", "usage_source", "flags")
COUNTS = (
    *("requests", "uncached_input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"),
    *("reasoning_tokens", "unpriced_requests", "unknown_cost_requests", "unknown_margin_requests"),
)
AMOUNTS = (
    *("cost_nanos", "amount_nanos", "estimated_amount_nanos"),
    *("amount_without_cost_nanos", "cost_without_amount_nanos"),
)


def upgrade() -> None:
    counts = {name: sa.cast(sa.func.sum(sa.column(name)), sa.BigInteger) for name in COUNTS}
    _create("", TEXTS, counts | {name: exact_sum(sa.column(name)) for name in AMOUNTS})
    _create("_units", (*TEXTS, "unit"), {"quantity_nanos": wide_sum(sa.column("quantity_nanos"))})


def _create(ending: str, texts: tuple[str, ...], sums: dict[str, sa.ColumnElement[int]]) -> None:
    table = op.create_table(
        f"rollup_total_days{ending}",
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in texts),
        *(sa.Column(name, sa.BigInteger() if name in COUNTS else Nanos(), nullable=False) for name in sums),
        sa.PrimaryKeyConstraint("start_ms", *texts, name=f"pk_rollup_total_days{ending}"),
        sqlite_with_rowid=False,
    )
    place = [sa.column(name) for name in ("start_ms", *texts)]
    summed = sa.select(*place, *sums.values()).select_from(sa.table(f"rollup_model_days{ending}")).group_by(*place)
    op.execute(table.insert().from_select(table.c.keys(), summed))
