"""Books plans' terms and closes a month under the ledger's lock, and then computes its digest with no lock held."""

from collections.abc import Callable
from functools import partial

import msgspec
import sqlalchemy as sa

from metering.billing.digest import digest_of
from metering.billing.periods import Period, closed_periods, get_period, months_between, open_since_ms
from metering.billing.review import Blocker, blockers_of, unpriced_of
from metering.billing.tables import period_digests, periods
from metering.billing.terms import foresee_terms, terms_now
from metering.billing.unpriced import Unpriced, with_later
from metering.core.errors import Conflict
from metering.core.times import now_ms
from metering.db import upsert
from metering.ledger.posting import Ledger


class Close(msgspec.Struct, frozen=True):
    months: list[str] = []
    """Oldest first."""
    overridden: tuple[Blocker, ...] = ()


def foresee_close(ledger: Ledger, month: str, *, force: bool = False) -> Close:
    """What `close_period` would do now. It refuses what that would refuse."""
    with ledger.db.read() as connection:
        period = get_period(connection, month, ledger.zone)
        if period.is_closed:
            return Close()
        return _checked(ledger, connection, period, unpriced_of(ledger, connection, period), force)


def close_period(
    ledger: Ledger, month: str, *, force: bool = False, on_progress: Callable[[float], None] = lambda share: None
) -> Period:
    """Closes the month and every earlier one. A repeat changes nothing, or completes a close that was cut short."""
    _close(ledger, month, force)
    store_digests(ledger, on_progress)
    with ledger.db.read() as connection:
        return get_period(connection, month, ledger.zone)


def store_digests(ledger: Ledger, on_progress: Callable[[float], None] = lambda share: None) -> None:
    """For each closed month that has none yet."""
    with ledger.db.read() as connection:
        waiting = [period for period in closed_periods(connection, ledger.zone) if period.digest is None]

    def report(done: int, share: float) -> None:
        on_progress((done + share) / len(waiting))

    for done, period in enumerate(waiting):
        span = period.start_ms, period.end_ms
        count, sha256 = digest_of(ledger.db.read, *span, in_threads=True, on_progress=partial(report, done))
        with ledger.db.write() as connection:
            insert = upsert(connection, period_digests).values(period=period.month, entries=count, sha256=sha256)
            connection.execute(insert.on_conflict_do_nothing())


def _close(ledger: Ledger, month: str, force: bool) -> None:
    """Unpriced requests and terms are worked out first, so that only what changes meanwhile is read under the lock."""
    with ledger.db.read() as connection:
        period = get_period(connection, month, ledger.zone)
        if period.is_closed:
            return
        unpriced = unpriced_of(ledger, connection, period)
        terms = foresee_terms(connection, _open_months(ledger, connection, period), ledger.zone)
    with ledger.transaction() as txn:
        if txn.closed_until_ms >= period.end_ms:
            return
        connection = txn.connection
        unpriced = with_later(connection, unpriced, terms.last_entry_id, period.end_ms)
        close = _checked(ledger, connection, period, unpriced, force)
        closed = {"closed_at_ms": now_ms(), "overridden": [blocker.problem for blocker in close.overridden]}
        connection.execute(periods.insert(), [{"period": month, **closed} for month in close.months])
        txn.post(terms_now(connection, terms, close.months, ledger.zone))
        txn.close_until(period.end_ms)


def _open_months(ledger: Ledger, connection: sa.Connection, last: Period) -> list[str]:
    return list(months_between(open_since_ms(connection, last.start_ms), last.end_ms, ledger.zone))


def _checked(ledger: Ledger, connection: sa.Connection, period: Period, unpriced: Unpriced, force: bool) -> Close:
    blockers = blockers_of(connection, period, unpriced)
    early = any(blocker.code == "not_ended" for blocker in blockers)
    if early or (blockers and not force):
        reasons = " ".join(f"{blocker.problem} {blocker.remedy}" for blocker in blockers)
        otherwise = "" if early else " Or force the close: what is charged later then falls in the next open month."
        raise Conflict(f"{period.month} cannot be closed. {reasons}{otherwise}", "close_blocked")
    return Close(_open_months(ledger, connection, period), blockers)
