"""The price book's tables. Rates are decimal text, which both databases keep digit for digit."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Json, Serial, interned_table, metadata

prices = sa.Table(
    "prices",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("side", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("customer_id", sa.Text),
    sa.Column("upstream", sa.Text),
    sa.Column("service_tier", sa.Text),
    sa.Column("above_input_tokens", sa.BigInteger),
    sa.Column("currency", sa.Text, nullable=False),
    sa.Column("rates", Json, nullable=False),
    sa.Column("markup_percent", sa.Text),
    sa.Column("effective_from_ms", sa.BigInteger, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    sa.Column("region", sa.Text),
    sa.Column("units", Json, nullable=False, server_default="{}"),
    sa.Column("plan_id", sa.Text),
    info=APPEND_ONLY,
)

price_withdrawals = sa.Table(
    "price_withdrawals",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("price_id", sa.BigInteger, sa.ForeignKey("prices.id"), nullable=False, index=True),
    sa.Column("effective_from_ms", sa.BigInteger, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    info=APPEND_ONLY,
)
"""Of several withdrawals of one price, the earliest counts."""

exchange_rates = sa.Table(
    "exchange_rates",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("currency", sa.Text, nullable=False),
    sa.Column("ledger_currency", sa.Text, nullable=False),
    sa.Column("rate", sa.Text, nullable=False),
    sa.Column("effective_from_ms", sa.BigInteger, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    info=APPEND_ONLY,
)

rates = interned_table("rates", info=APPEND_ONLY)
"""`text` is a `Rates` as JSON."""

catalogue = sa.Table(
    "catalogue",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("package_version", sa.Text, nullable=False),
    sa.Column("updated_at_ms", sa.BigInteger, nullable=False),
    sa.Column("providers", sa.Text, nullable=False),
)
"""One row, or none while the bundled list prices apply. `providers` is `Documents` as JSON."""
