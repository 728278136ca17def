"""Replaces requests that we could only count with a statement's figures, by reversal.

The replacement has the provider's counts and its cost as the reported cost, and is priced like any request that ended
well. So a rerate leaves it as it is. Each batch is checked again under the ledger's lock, and a corrected request is no
longer counted, so running it again, or twice at once, changes nothing more.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC

import sqlalchemy as sa
from msgspec.structs import replace

from metering.billing import periods
from metering.core.errors import Invalid
from metering.core.money import format_decimal
from metering.core.times import month_bounds, now_ms
from metering.ledger.entries import Entry, correction, entry_of, is_live, join_flags
from metering.ledger.entry_pricing import charge_for, priced
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries
from metering.pricing import Rates, book_of, warm
from metering.reconciliation.by_request import rows_of
from metering.reconciliation.ledger_side import exchange_of
from metering.reconciliation.margin import UnknownCosts
from metering.reconciliation.matching import Match, pair
from metering.reconciliation.recorded_requests import IS_COUNTED
from metering.reconciliation.results import Reconciliation
from metering.reconciliation.statement import StatedRequest

BATCH_REQUESTS = 500
_MOST_UNREAD = 8
_SETTLED_BY_A_STATEMENT = ("usage_unknown", "hidden_usage", "doubtful_usage")

_Batch = dict[str, StatedRequest]
"""By the ledger's request id."""


@dataclass
class Corrections:
    """A tally. Money is in the ledger's currency."""

    requests: int = 0
    input_change: int = 0
    output_change: int = 0
    cost_change_nanos: int = 0
    amount_changes: Counter[str] = field(default_factory=Counter)
    """By customer."""
    largest: tuple[Entry, Entry] | None = None
    """The request whose amount changes most, before and after."""
    of_closed_months: int = 0
    closed_until_ms: int = 0
    made_free: int = 0
    unpriced: int = 0
    unread: Counter[str] = field(default_factory=Counter)

    def add(self, live: Entry, right: Entry, closed_until_ms: int) -> None:
        self.requests += 1
        self.input_change += right.usage.input_tokens - live.usage.input_tokens
        self.output_change += right.output_tokens - live.output_tokens
        self.cost_change_nanos += (right.cost_nanos or 0) - (live.cost_nanos or 0)
        self.amount_changes[live.customer_id] += _amount_change(live, right)
        if self.largest is None or abs(_amount_change(live, right)) > abs(_amount_change(*self.largest)):
            self.largest = live, right
        self.of_closed_months += live.started_at_ms < closed_until_ms
        self.closed_until_ms = closed_until_ms
        self.made_free += right.amount_nanos == 0 and live.amount_nanos != 0
        self.unpriced += right.amount_nanos is None
        self.unread.update(set(right.unread or ()) - set(live.unread or ()))


def correct(
    ledger: Ledger, result: Reconciliation, on_progress: Callable[[float], None] = lambda share: None
) -> Corrections:
    """`on_progress` is told after each batch what share of the work is done."""
    done, batches = Corrections(), _batches(result)
    reason = f"The provider's figures, from its statement for {result.period}"
    for number, batch in enumerate(batches, 1):
        with ledger.db.read() as connection:
            providers = sa.select(entries.c.provider).where(entries.c.request_id.in_(batch)).distinct()
            for provider in connection.scalars(providers).all():
                warm(provider)
        with ledger.transaction() as txn:
            lives = _still_counted(txn.connection, batch)
            rights = priced(txn, [_as_stated(live, batch) for live in lives])
            at_ms, pairs = now_ms(), list(zip(lives, rights, strict=True))
            txn.post([entry for live, right in pairs for entry in correction(live, right, reason, at_ms)])
        for live, right in pairs:
            done.add(live, right, txn.closed_until_ms)
        on_progress(number / len(batches))
    return done


def foresee(ledger: Ledger, result: Reconciliation) -> Corrections:
    """What `correct` would do. It only reads."""
    due = Corrections()
    for live, right, _, closed_until_ms in _foreseen(ledger, result):
        due.add(live, right, closed_until_ms)
    return due


def as_corrected(ledger: Ledger, result: Reconciliation) -> Reconciliation:
    """The comparison as `correct` would leave it, as far as a booking goes by it. It only reads."""
    start_ms, end_ms = month_bounds(result.period, UTC)
    unknown, estimated = result.unknown_costs.requests, result.unknown_costs.estimated
    rights = {}
    for live, right, cost_rates, _ in _foreseen(ledger, result):
        rights[live.request_id] = right, cost_rates
        if start_ms <= live.started_at_ms < end_ms:
            lacked, lacks = live.cost_nanos is None, right.cost_nanos is None
            unknown += lacks - lacked
            estimated += (lacks and right.outcome == "interrupted") - lacked

    def matched_again(match: Match) -> Match:
        if not (match.stated and match.recorded and match.recorded.request_id in rights):
            return match
        (right, cost_rates), day = rights[match.recorded.request_id], match.recorded.day
        cost = right.cost_nanos and round(right.cost_nanos / exchange_of(ledger, result.currency, cost_rates, day))
        recorded = replace(
            match.recorded,
            input_tokens=right.usage.input_tokens,
            cached_tokens=right.cache_read_tokens,
            output_tokens=right.output_tokens,
            cost_nanos=cost,
            is_counted=False,
        )
        return pair(match.stated, recorded)

    matches = tuple(map(matched_again, result.requests or ()))
    return replace(result, requests=matches, rows=rows_of(matches), unknown_costs=UnknownCosts(unknown, estimated))


def _foreseen(ledger: Ledger, result: Reconciliation) -> Iterator[tuple[Entry, Entry, Rates | None, int]]:
    """Each live entry, its replacement, that one's cost rates, and the end of the closed months."""
    cache = book_of(ledger.db)
    for batch in _batches(result):
        with ledger.db.read() as connection:
            closed_until_ms = periods.closed_until_ms(connection)
            book, lives = cache.current(connection), _still_counted(connection, batch)
        for live in lives:
            right = _as_stated(live, batch)
            charge = charge_for(book, ledger.currency, right)
            right = replace(right, cost_nanos=charge.cost_nanos, amount_nanos=charge.amount_nanos)
            yield live, right, charge.cost_rates, closed_until_ms


def _batches(result: Reconciliation) -> list[_Batch]:
    if result.requests is None:
        raise Invalid(
            "The statement has no request ids, so no request can be corrected. "
            "Use one that lists each request, such as OpenRouter's activity export, or book the difference."
        )
    due = [(each.recorded.request_id, each.stated) for each in result.correctable if each.recorded and each.stated]
    return [dict(due[at : at + BATCH_REQUESTS]) for at in range(0, len(due), BATCH_REQUESTS)]


def _still_counted(connection: sa.Connection, batch: _Batch) -> Sequence[Entry]:
    """A rerate, a recovery or another correction may have replaced an entry since it was compared."""
    further = entries.alias()
    is_whole = entries.c.steps.is_(None) & ~sa.exists().where(further.c.parent_request_id == entries.c.request_id)
    query = entries.select().where(entries.c.request_id.in_(batch), is_live(), IS_COUNTED, is_whole)
    lives = map(entry_of, connection.execute(query.order_by(entries.c.request_id)))
    return [live for live in lives if live.upstream_response_id == batch[live.request_id or ""].response_id]


def _as_stated(live: Entry, batch: _Batch) -> Entry:
    """What the statement does not give stays as the answer showed it, such as cache writes and searches."""
    stated = batch[live.request_id or ""]
    assert stated.input_tokens is not None and stated.output_tokens is not None and stated.cost is not None
    cached = min(live.cache_read_tokens, stated.input_tokens) if stated.cached_tokens is None else stated.cached_tokens
    written = min(live.cache_write_tokens, stated.input_tokens - cached)
    reasoning = live.reasoning_tokens if stated.reasoning_tokens is None else stated.reasoning_tokens
    unread = list(dict.fromkeys([*(live.unread or ()), *_unread(live, stated)]))[:_MOST_UNREAD]
    flags = [flag for flag in live.flag_list if flag not in _SETTLED_BY_A_STATEMENT]
    return replace(
        live,
        # With this, a journal record that turns up later does not take the request for a guess, and replace it.
        record_id=f"stated:{live.request_id}:{live.revision + 1}",
        usage_source="provider",
        flags=join_flags(*flags, *["unread_usage"] * bool(unread)),
        unread=unread or None,
        uncached_input_tokens=stated.input_tokens - cached - written,
        cache_read_tokens=cached,
        cache_write_tokens=written,
        output_tokens=stated.output_tokens,
        reasoning_tokens=min(reasoning, stated.output_tokens),
        reported_cost=format_decimal(stated.cost),
    )


def _unread(live: Entry, stated: StatedRequest) -> Iterator[str]:
    """The statement's charges for which the entry has no count, so that a price by the token leaves them out."""
    counts = {"cost_cache": live.cache_write_tokens, "cost_web_search": (live.details or {}).get("web_searches")}
    return (column for column in stated.unread if not counts.get(column))


def _amount_change(live: Entry, right: Entry) -> int:
    return (right.amount_nanos or 0) - (live.amount_nanos or 0)
