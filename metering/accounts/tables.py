"""The tables of customers, keys and tokens."""

import sqlalchemy as sa

from metering.db import Json, metadata

ACCOUNTS = "accounts"
"""The name under which copies of these tables are cached. A change names its `key`, `token` or `customer`."""

SUSPENSIONS = "suspensions"
"""The name under which workers cache who is suspended, and from when."""

customers = sa.Table(
    "customers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, index=True),
    sa.Column("address", sa.Text),
    sa.Column("email", sa.Text),
    sa.Column("prepaid", sa.Boolean, nullable=False),
    sa.Column("tax_id", sa.Text),
    sa.Column("tax_percent", sa.Text, nullable=False),
    sa.Column("tax_note", sa.Text),
    sa.Column("payment_days", sa.Integer, nullable=False),
    sa.Column("country", sa.Text),
    sa.Column("suspended", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("suspend_after_days", sa.Integer),
    sa.Column("models", Json, nullable=False, server_default="[]"),
    sa.Column("upstreams", Json, nullable=False, server_default="[]"),
    sa.Column("max_output_tokens", sa.Integer),
    sa.Column("requests_per_minute", sa.Integer),
    sa.Column("tokens_per_minute", sa.Integer),
    sa.Column("max_concurrent", sa.Integer),
)

_BY_MANAGER = sa.text("created_by IS NOT NULL")

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("digest", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("hint", sa.Text, nullable=False),
    sa.Column("adopted", sa.Boolean, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("customer_id", sa.Text, sa.ForeignKey(customers.c.id), nullable=False, index=True),
    sa.Column("tags", Json, nullable=False),
    sa.Column("models", Json, nullable=False),
    sa.Column("upstreams", Json, nullable=False),
    sa.Column("requests_per_minute", sa.Integer),
    sa.Column("max_concurrent", sa.Integer),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    sa.Column("expires_at_ms", sa.BigInteger),
    sa.Column("revoked_at_ms", sa.BigInteger),
    sa.Column("max_output_tokens", sa.Integer),
    sa.Column("tokens_per_minute", sa.Integer),
    sa.Column("created_by", sa.Text),
    sa.Index("ix_api_keys_by_age", "created_at_ms", "id"),
    sa.Index("ix_api_keys_by_revocation", "revoked_at_ms", "created_at_ms", "id"),
    sa.Index("ix_api_keys_by_name", "name", "customer_id"),
    sa.Index("ix_api_keys_of_managers", "customer_id", sqlite_where=_BY_MANAGER, postgresql_where=_BY_MANAGER),
)

access_tokens = sa.Table(
    "access_tokens",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("digest", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("hint", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("customer_id", sa.Text, sa.ForeignKey(customers.c.id)),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    sa.Column("revoked_at_ms", sa.BigInteger),
    sa.Column("expires_at_ms", sa.BigInteger),
)

first_run = sa.Table(
    "first_run",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
)
"""One row, from the moment that a server first starts on this database."""
