"""Drafts a customer's invoice for any month, and issues those of closed months in batches."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

from metering.accounts import get_customer
from metering.billing.closing import store_digests
from metering.billing.documents import Invoice
from metering.billing.drafting import compose, drafts_of
from metering.billing.lines import Charges, Sums, customers_of, read_sums
from metering.billing.numbering import enter_all
from metering.billing.periods import Period, closed_periods, get_period
from metering.billing.read_ahead import reading_ahead
from metering.billing.store import documents_at, invoiced_customers, monthly_invoices, newest_positions
from metering.billing.tables import invoice_runs
from metering.core.errors import Conflict
from metering.core.pacing import paced
from metering.core.times import month_of, now_ms
from metering.db import upsert
from metering.ledger.posting import Ledger

SUMMED_AT_ONCE = 100
"""Customers whose entries one statement sums."""
LEAST_BATCH = 20
_LOCKED_S = 0.05
"""How long a batch should hold the ledger's lock. Its size follows, since customers' histories differ widely."""


def issue_invoices(
    ledger: Ledger,
    month: str,
    on_issue: Callable[[Invoice], None] | None = None,
    *,
    at_ms: int | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> list[Invoice]:
    """Issues a closed month's missing invoices, and returns them all. It is idempotent, also after a race or a crash.

    Earlier months are issued first, since what they take of a customer's credit decides what is left for this one.
    `on_issue` is told of each invoice that this call issued. They are dated `at_ms`, by default now.
    """
    periods = awaiting_issue(ledger, month)
    store_digests(ledger)
    with ledger.db.read() as connection:
        waiting = {
            period: sorted(
                {*customers_of(connection, period.month, ledger.zone)} - invoiced_customers(connection, period.month)
            )
            for period in periods
        }
    new: dict[int, Invoice] = {}
    done, total = 0, sum(map(len, waiting.values()))
    for period, customer_ids in waiting.items():
        with reading_ahead(partial(_sums, ledger, period), _parts(customer_ids)) as sums:
            for count, issued in _issue(ledger, period, (each for part in sums for each in part.items()), at_ms):
                for invoice in issued:
                    new[invoice.position] = invoice
                    if on_issue:
                        on_issue(invoice)
                done += count
                on_progress(done / total)
        with ledger.db.write() as connection:
            finished = upsert(connection, invoice_runs).values(period=period.month, finished_at_ms=now_ms())
            connection.execute(finished.on_conflict_do_nothing())
    with ledger.db.read() as connection:
        positions = connection.scalars(newest_positions(period=month, kind="invoice")).all()
        earlier = documents_at(connection, [at for at in positions if at not in new])
    found = new | {invoice.position: invoice for invoice in earlier}
    return [found[at] for at in reversed(positions)]


def awaiting_issue(ledger: Ledger, month: str) -> list[Period]:
    """The months up to a closed one that are not invoiced yet, oldest first."""
    with ledger.db.read() as connection:
        if not get_period(connection, month, ledger.zone).is_closed:
            raise Conflict(f"{month} is still open. Close it first; until then it has draft invoices.", "period_open")
        closed = closed_periods(connection, ledger.zone)
    return [period for period in closed if period.month <= month and period.status != "invoiced"]


def draft_invoice(ledger: Ledger, customer_id: str, month: str | None = None) -> Invoice:
    """The invoice as it would be issued now, by default for the present month. If it has been issued, that one."""
    with ledger.db.read() as connection:
        period = get_period(connection, month_of(now_ms(), ledger.zone) if month is None else month, ledger.zone)
        return drafts_of(ledger, connection, [get_customer(connection, customer_id).id], period)[0]


def customers_to_invoice(ledger: Ledger, month: str) -> list[str]:
    """The ids of those who get an invoice for a month. It is far quicker than drafting them."""
    with ledger.db.read() as connection:
        return customers_of(connection, month, ledger.zone)


def draft_invoices(ledger: Ledger, month: str, customer_ids: Iterable[str] | None = None) -> list[Invoice]:
    """One for each of these customers, by default all that would get an invoice."""
    drafts = []
    for some in _parts(customers_to_invoice(ledger, month) if customer_ids is None else list(customer_ids)):
        with ledger.db.read() as connection:
            drafts += drafts_of(ledger, connection, some, get_period(connection, month, ledger.zone))
    return drafts


def _parts(customer_ids: Sequence[str]) -> list[Sequence[str]]:
    return [customer_ids[at : at + SUMMED_AT_ONCE] for at in range(0, len(customer_ids), SUMMED_AT_ONCE)]


def _sums(ledger: Ledger, period: Period, customer_ids: Sequence[str]) -> dict[str, Sums]:
    with ledger.db.read() as connection:
        return read_sums(connection, customer_ids, period.month, ledger.zone)


def _issue(
    ledger: Ledger, period: Period, sums: Iterator[tuple[str, Sums]], at_ms: int | None
) -> Iterator[tuple[int, list[Invoice]]]:
    """For each batch, how many customers it had, and the invoices that no other run had issued meanwhile."""
    size = LEAST_BATCH
    while batch := dict(islice(sums, size)):
        # A closed month cannot change, so its lines are made before the ledger is locked. Writers get their turn then.
        charges = paced(lambda own: own.charges(period.month, ledger.zone, ledger.currency), [*batch.values()], 40)
        issued, locked_s = _issue_batch(ledger, period, dict(zip(batch, charges, strict=True)), at_ms)
        yield len(batch), issued
        size = max(LEAST_BATCH, min(2 * size, SUMMED_AT_ONCE, int(size * _LOCKED_S / locked_s)))


def _issue_batch(
    ledger: Ledger, period: Period, charges: Mapping[str, Charges], at_ms: int | None
) -> tuple[list[Invoice], float]:
    """Also gives the seconds that it held the lock."""
    with ledger.transaction(in_series=True) as txn:
        began_s = time.perf_counter()
        issued = monthly_invoices(txn.connection, list(charges), period.month)
        waiting = {id: own for id, own in charges.items() if id not in issued}
        drafts = compose(ledger, txn.connection, period, waiting, {}, at_ms)
        entered = enter_all(txn, drafts) if drafts else []
    return entered, time.perf_counter() - began_s
