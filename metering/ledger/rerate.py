"""Prices past requests again, and corrects by reversal and replacement those whose figures differ.

Each batch is a transaction of its own, and a request that is priced correctly is left alone. So an interrupted run
is resumed by starting it again, and two runs at once correct each request once.
"""

from collections import Counter
from collections.abc import Callable
from itertools import groupby
from operator import attrgetter

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.core.errors import Invalid
from metering.core.text import MAX_REASON_CHARS, check_text
from metering.core.times import now_ms
from metering.ledger.archived import Archive, archives_in, is_removable
from metering.ledger.entries import Entry, correction, entry_of, ids_booked, is_live
from metering.ledger.entry_pricing import charge_for, divided, flags_with, priced
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.ledger.tables import entries
from metering.ledger.unpriced import gap_of, with_providers
from metering.pricing import PriceBook, book_of, warm
from metering.pricing.gaps import Gap, Gaps

BATCH_IDS = 500
DEFAULT_REASON = "Priced again"

_Changes = list[tuple[Entry, list[Entry]]]
"""A live entry, and its replacement. Further entries follow that if a new threshold lies between its steps."""


class Rerated(msgspec.Struct, frozen=True):
    entries: int = 0
    """Entries corrected, each by a reversal and a replacement."""
    amount_change_nanos: int = 0
    cost_change_nanos: int = 0
    unpriced: int = 0
    """Of those corrected, how many had an amount and have none now."""


class Findings:
    """What a run saw, besides what it changed."""

    def __init__(self) -> None:
        self.examined = 0
        self.models: set[str] = set()
        self.last_start_ms = 0
        self.in_closed_months = 0
        """Of the entries corrected."""
        self.losing_cost = 0
        """Of the entries corrected, how many had a cost and have none now."""
        self.closed_until_ms = 0
        self.archives: list[Archive] = []
        """Those in the range. Their requests are left as they are, but for any that were entered late."""
        self.unpriced: Counter[tuple[str | None, Gap]] = Counter()
        """The entries that the book leaves unpriced, by model and cause."""
        self.first_start_ms: dict[tuple[str | None, Gap], int] = {}
        """The earliest start of each kind in `unpriced`."""

    def count(self, changes: _Changes) -> None:
        self.in_closed_months += sum(live.booked_at_ms < self.closed_until_ms for live, _ in changes)
        self.losing_cost += _losing("cost_nanos", changes)

    def see(self, gaps: Gaps, rights: list[Entry]) -> None:
        self.examined += 1
        self.last_start_ms = max(self.last_start_ms, rights[0].started_at_ms)
        self.models.update(filter(None, (rights[0].model, rights[0].requested_model)))
        for right in rights:
            if right.amount_nanos is None and (gap := gap_of(gaps, right)):
                self.unpriced[key := (right.model, gap)] += 1
                self.first_start_ms[key] = min(self.first_start_ms.get(key, 2**62), right.started_at_ms)


def rerate(
    ledger: Ledger,
    from_ms: int | None = None,
    to_ms: int | None = None,
    condition: sa.ColumnElement[bool] | None = None,
    *,
    dry_run: bool = False,
    reason: str = DEFAULT_REASON,
    on_progress: Callable[[float], None] = lambda share: None,
    with_late: bool = False,
    book: PriceBook | None = None,
    findings: Findings | None = None,
) -> Rerated:
    """Rerates the requests that started in the range and whose current entry matches `condition`.

    `on_progress` is told after each batch what share of the work is done, from 0 to 1. `with_late` adds the
    requests that started earlier and are booked in the range. A dry run may try another `book` than the ledger's.
    `findings` is filled in as the run goes.
    """
    assert dry_run or book is None
    findings = findings or Findings()
    check_text(reason, "reason", max_chars=MAX_REASON_CHARS)
    start, end = from_ms or 0, 2**62 if to_ms is None else to_ms
    if start > end:
        raise Invalid('"from" is later than "to". Swap them.')
    times = (entries.c.started_at_ms, entries.c.booked_at_ms) if with_late else (entries.c.started_at_ms,)
    # "+ 0" keeps a planner on the batch's ids, and off the index of booking times.
    wanted = [sa.or_(*((time + 0).between(start, end - 1) for time in times)), is_live()]
    wanted += [] if condition is None else [condition]
    with ledger.db.read() as connection:
        findings.archives = archives_in(connection, from_ms, to_ms)
    wanted += [~is_removable(findings.archives)] if findings.archives else []
    ids, findings.closed_until_ms = _ids_to_scan(ledger, start, end)
    total = Rerated()
    for first in ids[::BATCH_IDS]:
        last = min(first + BATCH_IDS - 1, ids[-1])
        changes = _differing(ledger, book, findings, entries.c.id.between(first, last), *wanted)
        if changes and not dry_run:
            changes = _correct(ledger, changes, reason)
        total = sum_of_changes(changes, total)
        findings.count(changes)
        on_progress((last - ids[0] + 1) / len(ids))
    return total


def _ids_to_scan(ledger: Ledger, start: int, end: int) -> tuple[range, int]:
    """The ids, and the time up to which the ledger is closed."""
    # Taking the ledger's lock waits for any batch that was priced before this run. Later ones use the new prices.
    with ledger.transaction() as txn:
        last_id, closed_until_ms = txn.last_entry_id, txn.closed_until_ms
    # Only booked_at has an index. It is started_at, or for a late entry an instant no later than the last close.
    with ledger.db.read() as connection:
        ids = ids_booked(connection, start, max(end, closed_until_ms) + 1)
    return range(ids.start, min(ids.stop, last_id + 1)), closed_until_ms


def _differing(
    ledger: Ledger,
    book: PriceBook | None,
    findings: Findings,
    *wanted: sa.ColumnElement[bool],
) -> _Changes:
    """Pairs each wrongly priced entry with its replacement. It takes no lock, so a correct batch blocks nobody."""
    cache = book_of(ledger.db)
    with ledger.db.read() as connection:
        book = book or cache.current(connection)
        found = [entry_of(row) for row in connection.execute(entries.select().where(*wanted).order_by(entries.c.id))]
    changes, gaps = [], Gaps(book, ledger.currency)
    for live, right in zip(found, with_providers(ledger, found), strict=True):
        warm(right.provider)
        rights, differs = priced_again(book, ledger.currency, right)
        findings.see(gaps, rights)
        if differs:
            changes.append((live, rights))
    return changes


def priced_again(book: PriceBook, currency: str, live: Entry) -> tuple[list[Entry], bool]:
    """The entry with the figures that the book gives it, in parts if need be, and whether those differ."""
    rights = [_charged(book, currency, part) for part in divided(book, currency, live)]
    return rights, _differ(live, rights)


def _charged(book: PriceBook, currency: str, entry: Entry) -> Entry:
    charge = charge_for(book, currency, entry)
    flags = flags_with(entry, charge)
    return replace(entry, cost_nanos=charge.cost_nanos, amount_nanos=charge.amount_nanos, flags=flags)


def _correct(ledger: Ledger, changes: _Changes, reason: str) -> _Changes:
    """Posts the corrections. It checks them again under the lock, since entries or prices may have changed."""
    with ledger.transaction() as txn:
        query = sa.select(entries.c.id).where(entries.c.id.in_([live.id for live, _ in changes]), is_live())
        still_live = set(txn.connection.scalars(query))
        lives = {live.id: live for live, _ in changes if live.id in still_live}
        again = [replace(live, record_id=None, provider=new[0].provider) for live, new in changes if live.id in lives]
        # Until they are posted, the parts of an entry keep its id.
        parts = groupby(priced(txn, again), attrgetter("id"))
        changes = [(lives[number], list(rights)) for number, rights in parts]
        changes = [(live, rights) for live, rights in changes if _differ(live, rights)]
        txn.post(_corrections(txn, changes, reason))
    return changes


def _corrections(txn: LedgerTransaction, changes: _Changes, reason: str) -> list[Entry]:
    # A new part's id may have been used by a guess that recovery has since emptied. The part then replaces that entry.
    new_ids = [part.request_id for _, rights in changes for part in rights[1:]]
    query = entries.select().where(entries.c.request_id.in_(new_ids), is_live())
    emptied = {row.request_id: entry_of(row) for row in txn.connection.execute(query)} if new_ids else {}
    now, result = now_ms(), []
    for live, (first, *further) in changes:
        result += correction(live, first, reason, now)
        for part in further:
            result += correction(emptied[part.request_id], part, reason, now) if part.request_id in emptied else [part]
    return result


def _differ(live: Entry, rights: list[Entry]) -> bool:
    figures = attrgetter("cost_nanos", "amount_nanos", "flags")
    return [figures(live)] != list(map(figures, rights))


def sum_of_changes(changes: _Changes, earlier: Rerated | None = None) -> Rerated:
    total = earlier or Rerated()
    return Rerated(
        total.entries + len(changes),
        total.amount_change_nanos + _change("amount_nanos", changes),
        total.cost_change_nanos + _change("cost_nanos", changes),
        total.unpriced + _losing("amount_nanos", changes),
    )


def _losing(figure: str, changes: _Changes) -> int:
    value = attrgetter(figure)
    return sum(value(live) is not None and None in map(value, rights) for live, rights in changes)


def _change(figure: str, changes: _Changes) -> int:
    before = sum(getattr(live, figure) or 0 for live, _ in changes)
    return sum(getattr(right, figure) or 0 for _, rights in changes for right in rights) - before
