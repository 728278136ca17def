"""Which of the ledger's requests a statement covers: one upstream's, or those of all of one provider's upstreams."""

from datetime import UTC

import msgspec
import sqlalchemy as sa

from metering.core.errors import Invalid
from metering.core.times import month_bounds
from metering.ledger.archived import require_entries
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries
from metering.pricing import check_provider, provider_of

NO_UPSTREAM = ""
"""Stands for imported usage that names no upstream."""


class Scope(msgspec.Struct, frozen=True):
    name: str
    """As `upstream openai-eu` or `provider openai`."""
    upstreams: tuple[str, ...]
    provider: str | None

    @property
    def condition(self) -> sa.ColumnElement[bool]:
        return sa.func.coalesce(entries.c.upstream, NO_UPSTREAM).in_(self.upstreams)


def started_in(period: str) -> sa.ColumnElement[bool]:
    start_ms, end_ms = month_bounds(period, UTC)
    # No entry is booked before it started, and it is the booking time that has an index.
    return (entries.c.booked_at_ms >= start_ms) & entries.c.started_at_ms.between(start_ms, end_ms - 1)


def choose_scope(ledger: Ledger, period: str, upstream: str | None, provider: str | None, issuer: str | None) -> Scope:
    """By default the scope is the provider that issued the statement, or else the month's only upstream."""
    if upstream and provider:
        raise Invalid("Name an upstream or a provider, not both.")
    requests = started_in(period) & entries.c.request_id.is_not(None)
    query = sa.select(entries.c.upstream, entries.c.provider).where(requests)
    with ledger.db.read() as connection:
        require_entries(connection, *month_bounds(period, UTC))
        used = {(name or NO_UPSTREAM, owner) for name, owner in connection.execute(query.distinct())}
    known = {each.name: provider_of(each) for each in ledger.config.upstreams}
    for name, owner in sorted(used, key=str):
        known[name] = known.get(name) or owner
    names = sorted({name for name, _ in used})

    if upstream:
        if upstream in known:
            return Scope(f"upstream {upstream}", (upstream,), known[upstream] or issuer)
        problem = f'There is no upstream "{upstream[:80]}".'
    else:
        wanted = (check_provider(provider) if provider else issuer) or ""
        if wanted and (theirs := sorted(name for name, owner in known.items() if (owner or name) == wanted)):
            return Scope(f"provider {wanted}", tuple(theirs), wanted)
        if not provider and len(names) == 1 and not (issuer and known[names[0]]):
            return Scope(f"upstream {names[0] or '(none)'}", (names[0],), known[names[0]] or issuer)
        problem = f'No upstream has the provider "{wanted}".' if wanted else "The file does not say whose it is."
    if not names:
        raise Invalid(f"{problem} The ledger has no requests in {period}.")
    listed = ", ".join(name or "(none)" for name in names)
    raise Invalid(f"{problem} Name the upstream to compare; those used in {period} are: {listed}.")
