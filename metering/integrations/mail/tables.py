"""The record of mail. An attempt has a row before its message leaves, and its result has one afterwards."""

import sqlalchemy as sa

from metering.db import APPEND_ONLY, Json, metadata

mail_attempts = sa.Table(
    "mail_attempts",
    metadata,
    sa.Column("number", sa.Text, primary_key=True),
    sa.Column("attempt", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("id", sa.Text, index=True),
    sa.Column("started_at_ms", sa.BigInteger, nullable=False, index=True),
    sa.Column("expires_at_ms", sa.BigInteger, nullable=False),
    sa.Column("recipient", sa.Text),
    sa.Column("message_id", sa.Text),
    sa.Column("attachments", Json, nullable=False),
    sa.Column("remarks", Json, nullable=False),
    info=APPEND_ONLY,
)
"""`attempt` counts from 1 for each document. Of two senders that want the same number, only one gets it."""

mail_results = sa.Table(
    "mail_results",
    metadata,
    sa.Column("number", sa.Text, primary_key=True),
    sa.Column("attempt", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("problem", sa.Text),
    sa.ForeignKeyConstraint(["number", "attempt"], ["mail_attempts.number", "mail_attempts.attempt"]),
    info=APPEND_ONLY,
)
