"""The attempts to mail documents, and their results."""

import sqlalchemy as sa
from alembic import op

from metering.db.migrate import append_only

revision = "0029"
down_revision = "0028"


def upgrade() -> None:
    op.create_table(
        "mail_attempts",
        sa.Column("number", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), nullable=True),
        sa.Column("started_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("expires_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("recipient", sa.Text(), nullable=True),
        sa.Column("message_id", sa.Text(), nullable=True),
        sa.Column("attachments", sa.Text(), nullable=False),
        sa.Column("remarks", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("number", "attempt", name=op.f("pk_mail_attempts")),
    )
    op.create_index(op.f("ix_mail_attempts_id"), "mail_attempts", ["id"])
    op.create_index(op.f("ix_mail_attempts_started_at_ms"), "mail_attempts", ["started_at_ms"])
    op.create_table(
        "mail_results",
        sa.Column("number", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["number", "attempt"],
            ["mail_attempts.number", "mail_attempts.attempt"],
            name=op.f("fk_mail_results_number_attempt"),
        ),
        sa.PrimaryKeyConstraint("number", "attempt", name=op.f("pk_mail_results")),
    )
    append_only(op.get_bind(), "mail_attempts")
    append_only(op.get_bind(), "mail_results")
