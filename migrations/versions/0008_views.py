"""Views with decimal amounts and readable times, for tools that query the database themselves."""

from alembic import op

revision = "0008"
down_revision = "0007"

TOKENS = "uncached_input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, reasoning_tokens"


def postgresql_decimal(nanos: str) -> str:
    return f"CAST({nanos} * 0.000000001 AS NUMERIC(38, 9))"


def sqlite_decimal(nanos: str) -> str:
    """SQLite has no decimal type, so this is text with every digit. Amounts beyond 64 bits are text to begin with."""
    digits = f"ltrim({nanos}, '-')"
    whole = f"CASE WHEN length({digits}) > 9 THEN substr({digits}, 1, length({digits}) - 9) ELSE '0' END"
    sign = f"CASE substr({nanos}, 1, 1) WHEN '-' THEN '-' ELSE '' END"
    return f"({sign} || {whole} || '.' || substr('000000000' || {digits}, -9))"


def postgresql_time(at_ms: str) -> str:
    return f"to_timestamp({at_ms} / 1000.0)"


def sqlite_time(at_ms: str) -> str:
    return f"strftime('%Y-%m-%dT%H:%M:%fZ', {at_ms} / 1000.0, 'unixepoch')"


def upgrade() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    decimal, time = (sqlite_decimal, sqlite_time) if is_sqlite else (postgresql_decimal, postgresql_time)

    def named(*columns: str) -> str:
        return ", ".join(f"NULLIF(r.{column}, '') AS {column}" for column in columns)

    money = f"""(SELECT currency FROM books) AS currency, {decimal("cost_nanos")} AS cost,
        {decimal("amount_nanos")} AS amount, cost_nanos, amount_nanos"""
    sums = f"requests, {TOKENS}, unpriced_requests, {money}, {decimal('estimated_amount_nanos')} AS estimated_amount"
    day = f"{time('start_ms')} AS day_starts_at, start_ms AS day_starts_at_ms, {named('key_id', 'customer_id')}"
    tags = f"""{"COALESCE(t.text, '{}')" if is_sqlite else "CAST(COALESCE(t.text, '{}') AS JSONB)"} AS tags,
        u.text AS end_user"""
    joins = "LEFT JOIN tag_sets t ON t.id = r.tag_set_id LEFT JOIN end_users u ON u.id = r.end_user_id"
    views = {
        "report_entries": f"""
            SELECT r.id, kind, request_id, key_id, customer_id, upstream, protocol, requested_model, model,
                service_tier, status, stream, {time("started_at_ms")} AS started_at,
                {time("settled_at_ms")} AS settled_at, {time("booked_at_ms")} AS booked_at, booked_at_ms,
                first_token_ms, outcome, usage_source, flags,
                CASE WHEN kind IN ('usage', 'replacement') THEN 1 WHEN kind = 'reversal' THEN -1 ELSE 0 END AS requests,
                {TOKENS}, {money}, {tags}, corrects, reason, category
            FROM entries r {joins}""",
        "report_daily_usage": f"""
            SELECT {day}, {named("model", "upstream", "protocol", "service_tier", "outcome")}, kind, usage_source,
                flags, {sums}
            FROM rollup_model_days r""",
        "report_daily_tags": f"SELECT {day}, {tags}, {sums} FROM rollup_tag_days r {joins}",
    }
    for name, query in views.items():
        op.get_bind().exec_driver_sql(f"CREATE VIEW {name} AS {query}")
