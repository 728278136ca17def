"""Archived months, whose entries alone may be deleted, and only while they are being archived."""

import sqlalchemy as sa
from alembic import op

revision = "0038"
down_revision = "0037"


def upgrade() -> None:
    op.create_table(
        "archives",
        sa.Column("period", sa.Text(), nullable=False),
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("end_ms", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("entries", sa.BigInteger(), nullable=False),
        sa.Column("removed", sa.BigInteger(), nullable=False),
        sa.Column("first_id", sa.BigInteger(), nullable=False),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
        sa.Column("totals", sa.Text(), nullable=False),
        sa.Column("kept_digest", sa.Text(), nullable=True),
        sa.Column("archived_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("period", name=op.f("pk_archives")),
    )
    op.create_table(
        "archived_events",
        sa.Column("request_id", sa.Text(), nullable=False),
        sa.Column("record_id", sa.Text(), nullable=False),
        sa.Column("end_user_id", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("request_id", name=op.f("pk_archived_events")),
        sqlite_with_rowid=False,
    )
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("DROP TRIGGER IF EXISTS entries_refuse_delete")
        connection.exec_driver_sql(
            "CREATE TRIGGER entries_refuse_delete BEFORE DELETE ON entries WHEN NOT EXISTS (SELECT 1 FROM archives "
            "WHERE status = 'archiving' AND OLD.booked_at_ms >= start_ms AND OLD.booked_at_ms < end_ms) "
            "BEGIN SELECT RAISE(ABORT, 'entries is append-only'); END"
        )
        return
    connection.exec_driver_sql("DROP TRIGGER IF EXISTS entries_refuse_change ON entries")
    connection.exec_driver_sql(
        "CREATE TRIGGER entries_refuse_change BEFORE UPDATE OR TRUNCATE ON entries "
        "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
    )
    connection.exec_driver_sql(
        "CREATE FUNCTION refuse_unarchived_delete() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "IF EXISTS (SELECT FROM gone WHERE NOT EXISTS (SELECT FROM archives WHERE status = 'archiving' "
        "AND booked_at_ms >= start_ms AND booked_at_ms < end_ms)) "
        "THEN RAISE integrity_constraint_violation USING MESSAGE = 'entries is append-only'; END IF; "
        "RETURN NULL; END $$"
    )
    connection.exec_driver_sql(
        "CREATE TRIGGER entries_refuse_delete AFTER DELETE ON entries REFERENCING OLD TABLE AS gone "
        "FOR EACH STATEMENT EXECUTE FUNCTION refuse_unarchived_delete()"
    )
