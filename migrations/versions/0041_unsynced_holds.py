"""Bounds on the holds that a crash of PostgreSQL could lose, within which a hold need not wait for the disk."""

import sqlalchemy as sa
from alembic import op

from metering.db import Nanos

revision = "0041"
down_revision = "0040"

# Its plans are kept for the session, also behind a pooler. They may be made while the tables are nearly empty, so they
# are held to indexes. Each statement must see what was committed while it waited for the locks, which needs READ
# COMMITTED. An assignment is quicker than PERFORM, since it needs no plan.
_TAKE_HOLDS_IF_ROOM = """
CREATE OR REPLACE FUNCTION take_holds_if_room(asked jsonb) RETURNS boolean LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    fund record;
    available numeric;
    ignored text;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN false;
    END IF;
    ignored := set_config('lock_timeout', asked ->> 'lock_timeout', true);
    FOR place IN 0 .. jsonb_array_length(asked -> 'locks') - 1 LOOP
        ignored := pg_advisory_xact_lock((asked ->> 'lock_class')::integer, (asked -> 'locks' -> place)::integer);
    END LOOP;

    PERFORM FROM jsonb_each(asked -> 'versions') AS assumed
    WHERE assumed.value::bigint <> coalesce((SELECT number FROM versions WHERE name = assumed.key), 0);
    IF FOUND THEN
        RETURN false;
    END IF;

    FOR fund IN SELECT * FROM jsonb_to_recordset(asked -> 'funds') AS f(
        customer_id text, room_nanos numeric, budget_id text, key_id text, limit_nanos numeric, start_ms bigint,
        end_user text, end_user_digest text
    ) LOOP
        -- A crash may have lost holds. This is read before the holds, which may replace the bound meanwhile.
        PERFORM FROM unsynced_bounds AS bound
        WHERE customer_id = fund.customer_id
            AND NOT EXISTS (SELECT FROM intact_workers WHERE worker_id = bound.worker_id);
        IF FOUND THEN
            RETURN false;
        END IF;
        -- What is held is read before what is spent: an entry that replaces a hold meanwhile is never missed.
        SELECT -coalesce(sum(amount_nanos), 0) INTO available FROM holds
        WHERE customer_id = fund.customer_id
            AND (fund.key_id IS NULL OR key_id = fund.key_id)
            AND (fund.end_user IS NULL OR end_user = fund.end_user);
        IF fund.end_user_digest IS NOT NULL THEN
            available := available + fund.limit_nanos - coalesce((
                SELECT spent_nanos FROM end_user_totals
                WHERE end_user_id = (SELECT id FROM end_users WHERE digest = decode(fund.end_user_digest, 'hex'))
                    AND budget_id = fund.budget_id AND period_start_ms = fund.start_ms
            ), 0);
        ELSIF fund.budget_id IS NOT NULL THEN
            available := available + fund.limit_nanos - coalesce((
                SELECT spent_nanos FROM budget_totals
                WHERE budget_id = fund.budget_id AND period_start_ms = fund.start_ms
            ), 0);
        ELSIF EXISTS (SELECT FROM cached_balances WHERE customer_id = fund.customer_id) THEN
            available := available + (
                SELECT balance_nanos FROM cached_balances
                WHERE customer_id = fund.customer_id
                    AND int8range(from_ms, until_ms) @> (asked ->> 'at_ms')::bigint
            );
        ELSE
            available := available + (
                SELECT sum(bought_nanos + granted_nanos - refunded_nanos - used_nanos + billed_nanos)
                FROM balance_months WHERE customer_id = fund.customer_id
            );
        END IF;
        -- A balance that is unknown, or out of date, is null.
        IF (available >= fund.room_nanos) IS NOT TRUE THEN
            RETURN false;
        END IF;
    END LOOP;

    INSERT INTO holds SELECT * FROM jsonb_populate_recordset(NULL::holds, asked -> 'holds');
    PERFORM set_config('synchronous_commit', 'off', true) FROM intact_workers
    WHERE worker_id = asked ->> 'unsynced_worker_id';
    RETURN true;
END $$
"""


def upgrade() -> None:
    is_postgresql = op.get_bind().dialect.name == "postgresql"
    op.create_table(
        "unsynced_bounds",
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("worker_id", sa.Text(), nullable=False),
        sa.Column("amount_nanos", Nanos(), nullable=False),
        sa.PrimaryKeyConstraint("customer_id", "worker_id", name=op.f("pk_unsynced_bounds")),
        _goes_with_its_worker("unsynced_bounds"),
    )
    op.create_table(
        "intact_workers",
        sa.Column("worker_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("worker_id", name=op.f("pk_intact_workers")),
        _goes_with_its_worker("intact_workers"),
        prefixes=["UNLOGGED"] if is_postgresql else [],
    )
    if is_postgresql:
        op.get_bind().exec_driver_sql(_TAKE_HOLDS_IF_ROOM)


def _goes_with_its_worker(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["worker_id"], ["workers.id"], name=op.f(f"fk_{table}_worker_id"), ondelete="CASCADE"
    )
