"""Holds by customer, and the function with which admission takes them in one round trip to PostgreSQL."""

from alembic import op

revision = "0036"
down_revision = "0035"

# Its plans are kept for the session, also behind a pooler. They may be made while the tables are nearly empty, so they
# are held to indexes. Each statement must see what was committed while it waited for the locks, which needs READ
# COMMITTED.
_TAKE_HOLDS_IF_ROOM = """
CREATE FUNCTION take_holds_if_room(asked jsonb) RETURNS boolean LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    fund record;
    available numeric;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN false;
    END IF;
    PERFORM set_config('lock_timeout', asked ->> 'lock_timeout', true);
    PERFORM pg_advisory_xact_lock((asked ->> 'lock_class')::integer, number::integer)
    FROM jsonb_array_elements(asked -> 'locks') AS number;

    PERFORM FROM jsonb_each(asked -> 'versions') AS assumed
    WHERE assumed.value::bigint <> coalesce((SELECT number FROM versions WHERE name = assumed.key), 0);
    IF FOUND THEN
        RETURN false;
    END IF;

    FOR fund IN SELECT * FROM jsonb_to_recordset(asked -> 'funds') AS f(
        customer_id text, room_nanos numeric, budget_id text, key_id text, limit_nanos numeric, start_ms bigint,
        end_user text, end_user_digest text
    ) LOOP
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
    RETURN true;
END $$
"""


def upgrade() -> None:
    op.create_index(op.f("ix_holds_customer_id"), "holds", ["customer_id"])
    if op.get_bind().dialect.name == "postgresql":
        op.get_bind().exec_driver_sql(_TAKE_HOLDS_IF_ROOM)
