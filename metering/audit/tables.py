"""The tables of the audit log."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Json, metadata

audit_log = sa.Table(
    "audit_log",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("at_ms", sa.BigInteger, nullable=False, index=True),
    sa.Column("actor", sa.Text, nullable=False, index=True),
    sa.Column("actor_id", sa.Text, index=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("via", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False, index=True),
    sa.Column("object_type", sa.Text, nullable=False, index=True),
    sa.Column("object_id", sa.Text, index=True),
    sa.Column("parameters", Json, nullable=False),
    sa.Column("before", Json),
    info=APPEND_ONLY,
)

audit_results = sa.Table(
    "audit_results",
    metadata,
    sa.Column("audit_id", sa.BigInteger, sa.ForeignKey(audit_log.c.id), primary_key=True, autoincrement=False),
    sa.Column("after", Json),
    info=APPEND_ONLY,
)
"""Apart from the row itself, since an operation that commits in batches has its result only after the last."""

audit_objects = sa.Table(
    "audit_objects",
    metadata,
    sa.Column("object_type", sa.Text, primary_key=True),
    sa.Column("object_id", sa.Text, primary_key=True),
    sa.Column("audit_id", sa.BigInteger, sa.ForeignKey(audit_log.c.id), primary_key=True, autoincrement=False),
    info=APPEND_ONLY,
)
"""The objects in whose history a row belongs, such as a key and its customer."""
