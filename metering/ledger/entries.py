"""A ledger entry, and the reversal and replacement that correct one."""

from decimal import Decimal
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.ledger.tables import books, entries
from metering.usage.quantities import format_units
from metering.usage.readings import Usage, UsageSource

Kind = Literal["usage", "reversal", "replacement", "adjustment", "credit_note"]
Outcome = Literal["completed", "client_disconnected", "upstream_error", "budget_exhausted", "interrupted"]

TOKEN_FIELDS = ("uncached_input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens")
REQUESTS_BY_KIND = {"usage": 1, "replacement": 1, "reversal": -1, "adjustment": 0, "credit_note": 0}

IS_REQUEST = entries.c.kind.in_([kind for kind, requests in REQUESTS_BY_KIND.items() if requests])
"""True of a request's entries and of their corrections."""


class Entry(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One row of `entries`, field for column. `LedgerTransaction.post` sets `id` and `booked_at_ms`."""

    id: int = 0
    kind: Kind = "usage"
    request_id: str | None = None
    revision: int = 0
    record_id: str | None = None
    """Unique. It makes a write idempotent where the request's id alone cannot, as for an adjustment."""
    key_id: str | None = None
    customer_id: str
    upstream: str | None = None
    provider: str | None = None
    """The provider whose list prices applied."""
    protocol: str | None = None
    requested_model: str | None = None
    model: str | None = None
    service_tier: str | None = None
    upstream_response_id: str | None = None
    status: int | None = None
    stream: bool = False
    started_at_ms: int
    settled_at_ms: int
    booked_at_ms: int = 0
    first_token_ms: int | None = None
    outcome: Outcome | None = None
    usage_source: UsageSource = "none"
    flags: str = ""
    """Sorted, with commas between them: see `join_flags`."""
    uncached_input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    details: dict[str, int] | None = None
    cost_nanos: int | None = None
    amount_nanos: int | None = None
    reported_cost: str | None = None
    """In US dollars, with every digit that the upstream gave."""
    cost_rates_id: int | None = None
    sell_rates_id: int | None = None
    tag_set_id: int | None = None
    end_user_id: int | None = None
    corrects: int | None = None
    reason: str | None = None
    category: str | None = None
    units: dict[str, str] | None = None
    region: str | None = None
    parent_request_id: str | None = None
    """Set on each further entry of a request, for another model or at other rates. It is the first one's id."""
    unread: list[str] | None = None
    steps: dict[str, Any] | None = None
    """The usage of each step by its number, if the entry sums several. Each is priced at its own prompt size."""
    batch_id: str | None = None
    """The upstream's id of the batch, if this is one of its results."""

    @property
    def sign(self) -> int:
        """1 for a charge for usage, -1 for its reversal, and 0 for anything else."""
        return REQUESTS_BY_KIND[self.kind]

    @property
    def requests(self) -> int:
        return 0 if self.parent_request_id else REQUESTS_BY_KIND[self.kind]

    @property
    def flag_list(self) -> list[str]:
        return self.flags.split(",") if self.flags else []

    @property
    def usage(self) -> Usage:
        return Usage(
            self.uncached_input_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
            self.output_tokens,
            self.reasoning_tokens,
            self.details or {},
            {name: Decimal(used) for name, used in self.units.items()} if self.units else {},
        )


def with_usage(entry: Entry, usage: Usage) -> Entry:
    tokens = {name: getattr(usage, name) for name in TOKEN_FIELDS}
    return replace(entry, **tokens, details=usage.details or None, units=format_units(usage.units) or None)


def entry_of(row: sa.Row[*tuple[Any, ...]]) -> Entry:
    """Reads an entry from a row that starts with the columns of `entries`."""
    return Entry(**dict(zip(Entry.__struct_fields__, row, strict=False)))


def join_flags(*flags: str) -> str:
    return ",".join(sorted(set(flags)))


def has_flag(flag: str) -> sa.ColumnElement[bool]:
    return ("," + entries.c.flags + ",").contains(f",{flag},", autoescape=True)


def is_live() -> sa.ColumnElement[bool]:
    """True of a request's current entry: the one that no later revision corrects."""
    later = entries.alias()
    return entries.c.kind.in_(("usage", "replacement")) & ~sa.exists().where(
        later.c.request_id == entries.c.request_id, later.c.revision == entries.c.revision + 1
    )


def last_entry_id(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(books.c.last_entry_id)).scalar_one())


def ids_booked(connection: sa.Connection, start_ms: int, end_ms: int) -> range:
    """From the first to the last id that is booked in a range. Entries of other times may lie between them."""
    # "+ 0" keeps a planner from walking the ids from either end in search of the first match.
    ends = sa.select(sa.func.min(entries.c.id + 0), sa.func.max(entries.c.id + 0))
    first, last = connection.execute(ends.where(entries.c.booked_at_ms.between(start_ms, end_ms - 1))).one()
    return range(first, last + 1) if first else range(0)


def reversal_of(live: Entry) -> Entry:
    """An entry that cancels `live`: every count and amount is negated."""
    return replace(
        live,
        kind="reversal",
        revision=live.revision + 1,
        record_id=None,
        corrects=live.id,
        details={name: -count for name, count in live.details.items()} if live.details else None,
        units={name: _negated(used) for name, used in live.units.items()} if live.units else None,
        steps=None,
        cost_nanos=live.cost_nanos and -live.cost_nanos,
        amount_nanos=live.amount_nanos and -live.amount_nanos,
        reported_cost=live.reported_cost and _negated(live.reported_cost),
        **{name: -getattr(live, name) for name in TOKEN_FIELDS},
    )


def correction(live: Entry, right: Entry, reason: str, at_ms: int) -> list[Entry]:
    """The reversal of `live`, then `right` as its replacement. Set `right.record_id` to null or to a new id."""
    return [
        replace(reversal_of(live), reason=reason, settled_at_ms=at_ms),
        replace(
            right, kind="replacement", revision=live.revision + 1, corrects=live.id, reason=reason, settled_at_ms=at_ms
        ),
    ]


def _negated(number: str) -> str:
    return f"-{number}" if number.strip("0.") else number
