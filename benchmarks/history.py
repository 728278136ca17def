"""Fills an empty ledger with millions of made-up entries, in SQL, as the writer would have left them.

There are 200 keys of 40 customers, and 20 models, evenly over 90 days. Every key uses every model.
"""

from datetime import UTC
from decimal import Decimal

import sqlalchemy as sa

from metering.accounts.customers import Customer, create_customer
from metering.accounts.tables import api_keys
from metering.core.times import month_bounds
from metering.ledger import tables
from metering.ledger.rollups.calendar import HOUR_MS
from metering.ledger.rollups.tables import MEASURES, key_days, key_hours, model_days, tag_days, total_days
from metering.ledger.tables import BLOCK_SIZE
from metering.pricing import Rates, store_rates
from tests.support.changes import write

KEYS, CUSTOMERS, MODELS, TEAMS, DAYS = 200, 40, 20, 8, 90
DAY_MS = 24 * HOUR_MS
MONTHS = ("2026-01", "2026-02", "2026-03")
START_MS = month_bounds(MONTHS[0], UTC)[0]

# A token of model m costs 250 (m + 1) billionths in, a tenth of that from the cache, and four times that out.
_UNITS = {"input": 250, "output": 1000, "cache_read": 25}

_INSERT = f"""
INSERT INTO entries (id, kind, request_id, revision, key_id, customer_id, upstream, protocol, requested_model, model,
    upstream_response_id, status, stream, started_at_ms, settled_at_ms, booked_at_ms, first_token_ms, outcome,
    usage_source, flags, uncached_input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, reasoning_tokens,
    cost_nanos, amount_nanos, cost_rates_id, sell_rates_id, tag_set_id)
SELECT n, 'usage', 'req_' || (1000000000000000 + n), 0, 'key_' || k, 'customer-' || (k % {CUSTOMERS}), 'mock',
    'openai-chat', 'model-' || m, 'model-' || m, 'chatcmpl-' || h, 200, true, t, t + 2000, t, 300,
    CASE WHEN h % 53 = 0 THEN 'client_disconnected' ELSE 'completed' END,
    CASE WHEN h % 53 = 0 THEN 'counted' ELSE 'provider' END, '', i, c, 0, o, 0,
    (m + 1) * (250 * i + 25 * c + 1000 * o), (m + 1) * (300 * i + 30 * c + 1200 * o),
    2 * m + 1, 2 * m + 2, k % {TEAMS} + 1
FROM (
    SELECT n, h, h % {KEYS} AS k, h / {KEYS} % {MODELS} AS m, h % 3001 AS i, h % 1999 AS c, h % 701 AS o,
        {START_MS} + (n - 1) * {DAYS * DAY_MS} / :size AS t
    FROM (SELECT n, (n * n % 2147483647 + n) * 48271 % 2147483647 AS h FROM numbers) AS hashed
) AS drawn
"""
_NUMBERS = {
    "sqlite": "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :size)",
    "postgresql": "WITH numbers(n) AS (SELECT generate_series(1, CAST(:size AS BIGINT)))",
}

# These lean on what is true of the made-up entries, for speed. A test holds them to the checks of `metering verify`.
_SUMS_OF_A_DAY = """COUNT(*), SUM(uncached_input_tokens), SUM(cache_read_tokens), 0, SUM(output_tokens), 0, 0, 0, 0,
    SUM(cost_nanos), SUM(amount_nanos), SUM(CASE usage_source WHEN 'counted' THEN amount_nanos ELSE 0 END), 0, 0
FROM entries WHERE booked_at_ms >= :start AND booked_at_ms < :end"""
_MODEL_DAYS = f"""
INSERT INTO rollup_model_days ({", ".join(model_days.c.keys())})
SELECT :start, key_id, MIN(customer_id), model, 'mock', 'openai-chat', '', 'usage', MIN(outcome), usage_source, '',
    MIN(cost_rates_id), MIN(sell_rates_id), {_SUMS_OF_A_DAY} GROUP BY key_id, model, usage_source
"""
_KEY_HOURS = f"""
INSERT INTO rollup_key_hours ({", ".join(key_hours.c.keys())})
SELECT booked_at_ms - booked_at_ms % {HOUR_MS}, key_id, MIN(customer_id), {_SUMS_OF_A_DAY} GROUP BY 1, 2
"""
_KEY_DAYS = f"""
INSERT INTO rollup_key_days ({", ".join(key_days.c.keys())})
SELECT start_ms, key_id, customer_id, {", ".join(f"SUM({name})" for name in MEASURES)}
FROM rollup_model_days GROUP BY 1, 2, 3 ORDER BY 1, 2
"""
_TOTALS_BY = ", ".join(total_days.primary_key.columns.keys())
_TOTAL_DAYS = f"""
INSERT INTO rollup_total_days ({", ".join(total_days.c.keys())})
SELECT {_TOTALS_BY}, {", ".join(f"SUM({name})" for name in MEASURES)} FROM rollup_model_days GROUP BY {_TOTALS_BY}
"""
_TAG_DAYS = f"""
INSERT INTO rollup_tag_days ({", ".join(tag_days.c.keys())})
SELECT start_ms, key_id, customer_id, CAST(substr(key_id, 5) AS INTEGER) % {TEAMS} + 1, 0, {", ".join(MEASURES)}
FROM rollup_key_days
"""
_BALANCES = """
INSERT INTO balance_months
    (customer_id, start_ms, used_nanos, bought_nanos, granted_nanos, refunded_nanos, billed_nanos)
SELECT customer_id, :start, SUM(amount_nanos), 0, 0, 0, 0
FROM rollup_key_days WHERE start_ms >= :start AND start_ms < :end GROUP BY customer_id
"""
_BLOCKS = f"""
INSERT INTO entry_blocks SELECT id / {BLOCK_SIZE}, MIN(booked_at_ms), MAX(booked_at_ms) FROM entries GROUP BY 1
"""


def load(ledger, size):
    """The ledger must be empty, and kept in UTC."""
    _add_what_entries_point_to(ledger)
    entries = tables.entries
    with ledger.db.engine.connect() as connection:
        sqlite = ["PRAGMA synchronous=OFF", "PRAGMA journal_mode=OFF", "PRAGMA cache_size=-1000000", "BEGIN"]
        for statement in sqlite if ledger.db.is_sqlite else ["SET idle_in_transaction_session_timeout = 0"]:
            connection.exec_driver_sql(statement)
        for index in entries.indexes:
            index.drop(connection)
        connection.execute(sa.text(_NUMBERS[connection.dialect.name] + _INSERT), {"size": size})
        for index in entries.indexes:
            index.create(connection)
        connection.execute(tables.books.update().values(last_entry_id=size))
        _analyze(connection)
        _add_rollups(connection)
        _analyze(connection)
        connection.commit()
    # New connections have the usual settings again.
    ledger.db.close()


def _add_what_entries_point_to(ledger):
    for number in range(CUSTOMERS):
        write(ledger.db, create_customer, Customer(id=f"customer-{number}", name=f"Customer {number}"))
    with ledger.transaction() as txn:
        keys = [
            {"id": f"key_{k}", "name": f"Key {k}", "customer_id": f"customer-{k % CUSTOMERS}", "digest": b"%d" % k}
            for k in range(KEYS)
        ]
        blank = {"hint": "", "adopted": False, "tags": {}, "models": [], "upstreams": [], "created_at_ms": START_MS}
        txn.connection.execute(api_keys.insert(), [blank | key for key in keys])
        for team in range(TEAMS):
            assert txn.tag_set_ids([{"team": f"team-{team}"}]) == [team + 1]
        for model in range(MODELS):
            quoted = tuple((unit, Decimal(nanos * (model + 1)) / 1000) for unit, nanos in _UNITS.items())
            for side, markup in enumerate((None, Decimal(20)), 1):
                rates = Rates(origin="catalogue", quoted=quoted, currency="USD", markup_percent=markup)
                assert store_rates(txn.connection, [rates]) == {rates: 2 * model + side}


def _add_rollups(connection):
    """A day at a time, so that sorting fits in memory."""
    for day_ms in range(START_MS, START_MS + DAYS * DAY_MS, DAY_MS):
        for statement in (_MODEL_DAYS, _KEY_HOURS):
            connection.execute(sa.text(statement), {"start": day_ms, "end": day_ms + DAY_MS})
    for statement in (_KEY_DAYS, _TOTAL_DAYS, _TAG_DAYS, _BLOCKS):
        connection.execute(sa.text(statement))
    for month in MONTHS:
        start_ms, end_ms = month_bounds(month, UTC)
        connection.execute(sa.text(_BALANCES), {"start": start_ms, "end": end_ms})


def _analyze(connection):
    """PostgreSQL gathers statistics by itself in time. SQLite never does, so it gets none here either."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("ANALYZE")
