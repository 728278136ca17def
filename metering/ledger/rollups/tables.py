"""The tiers of rollups. Each trades detail for size, and a report reads the smallest one that can answer it."""

import sqlalchemy as sa

from metering.db import Nanos, metadata
from metering.ledger.entries import TOKEN_FIELDS

COUNTS = ("requests", *TOKEN_FIELDS, "unpriced_requests", "unknown_cost_requests", "unknown_margin_requests")
RARE_AMOUNTS = ("estimated_amount_nanos", "amount_without_cost_nanos", "cost_without_amount_nanos")
"""These are zero in most rows."""
AMOUNTS = ("cost_nanos", "amount_nanos", *RARE_AMOUNTS)
MEASURES = (*COUNTS, *AMOUNTS)

_OWNERS = ("key_id", "customer_id")
_MODEL_TEXTS = ("model", "upstream", "protocol", "service_tier", "kind", "outcome", "usage_source", "flags")


def _tier_table(name: str, texts: tuple[str, ...] = _OWNERS, ids: tuple[str, ...] = ()) -> sa.Table:
    """A primary key cannot hold a null, so where an entry has one, its row has an empty text or a zero."""
    return sa.Table(
        name,
        metadata,
        sa.Column("start_ms", sa.BigInteger, primary_key=True),
        *(sa.Column(field, sa.Text, primary_key=True) for field in texts),
        *(sa.Column(field, sa.BigInteger, primary_key=True) for field in ids),
        *(sa.Column(field, sa.BigInteger, nullable=False) for field in COUNTS),
        *(sa.Column(field, Nanos, nullable=False) for field in AMOUNTS),
        sqlite_with_rowid=False,
    )


key_days = _tier_table("rollup_key_days")
"""Days are those of the ledger's time zone."""

key_hours = _tier_table("rollup_key_hours")
"""Hours are those of UTC. Days in other zones are put together from them."""

model_days = _tier_table("rollup_model_days", (*_OWNERS, *_MODEL_TEXTS), ("cost_rates_id", "sell_rates_id"))

total_days = _tier_table("rollup_total_days", _MODEL_TEXTS)
"""Over all keys and customers, so that its size does not depend on their number."""

# Callers choose tags and end users, so there may be one for each request. Their own tier keeps the others small.
tag_days = _tier_table("rollup_tag_days", ids=("tag_set_id", "end_user_id"))

DAY_TIERS = (total_days, key_days, model_days, tag_days)
TIERS = (*DAY_TIERS, key_hours)

UNIT_TIERS = {
    tier: sa.Table(
        f"{tier.name}_units",
        metadata,
        *(sa.Column(column.name, column.type, primary_key=True) for column in tier.primary_key),
        sa.Column("unit", sa.Text, primary_key=True),
        sa.Column("quantity_nanos", Nanos, nullable=False),
        sqlite_with_rowid=False,
    )
    for tier in TIERS
}
"""For each tier, the named units of its rows, in billionths. Entries that have none add nothing here."""

entry_blocks = sa.Table(
    "entry_blocks",
    metadata,
    sa.Column("block", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("earliest_ms", sa.BigInteger, nullable=False),
    sa.Column("latest_ms", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
"""When the entries whose `id // BLOCK_SIZE` is `block` were booked. A listing in id order skips blocks by it."""


def dimensions(tier: sa.Table) -> list[str]:
    """The columns of `entries` that a tier groups by."""
    return [column.name for column in tier.primary_key][1:]


def blanks(tier: sa.Table) -> dict[str, str | int]:
    """For each of a tier's dimensions, what it holds in place of a null."""
    return {name: "" if isinstance(tier.c[name].type, sa.Text) else 0 for name in dimensions(tier)}
