"""Compares the ledger with a provider's files, and books the difference."""

from collections.abc import Sequence

import msgspec

from metering.accounts.customers import DEFAULT_CUSTOMER
from metering.core.errors import TooLarge
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, operation
from metering.reconciliation import CAUSES, Cause, Reconciliation, ReconciliationView, book, reconcile_files, view_of
from metering.reconciliation.booking import Booking

# Decoding them holds the interpreter, and so delays live streams. 8 MiB of a provider's pages have fewer.
MAX_JSON_OBJECTS = 150_000


class ProviderFile(msgspec.Struct, frozen=True):
    name: str
    text: str


class ReconcileRequest(msgspec.Struct, frozen=True, kw_only=True):
    files: list[ProviderFile]
    period: str | None = None
    upstream: str | None = None
    provider: str | None = None
    currency: str | None = None


class BookDifference(ReconcileRequest, frozen=True, kw_only=True):
    causes: tuple[Cause, ...] = CAUSES
    customer_id: str = DEFAULT_CUSTOMER


@operation("reconcile compare", "POST /reconciliations", audience="unbound")
def reconcile_month(context: Context, body: ReconcileRequest) -> ReconciliationView:
    """Compare a month with a provider's files, and split the gap by cause. It changes nothing."""
    return view_of(_reconcile(context.ledger, body))


@operation("reconcile book-files", "POST /reconciliations/book")
def book_difference(context: Context, body: BookDifference) -> ReconciliationView:
    """Compare, then book what is still open as cost adjustments. It is idempotent."""
    compared = _reconcile(context.ledger, body)
    return view_of(book_compared.function(context, compared, body.causes, body.customer_id).result)


@operation("reconcile book")
def book_compared(context: Context, result: Reconciliation, causes: Sequence[Cause], customer_id: str) -> Booking:
    """Book what a comparison has left open as cost adjustments. It is idempotent."""
    return book(context.ledger, result, causes, customer_id)


def check_uploads(files: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    """Refuses files that would take the server so long to decode that live streams would stall."""
    if sum(content.count(b"{") for _, content in files) > MAX_JSON_OBJECTS:
        raise TooLarge(
            f"The files have more than {MAX_JSON_OBJECTS:,} JSON objects. Use `metering reconcile` for them."
        )
    return files


def _reconcile(ledger: Ledger, body: ReconcileRequest) -> Reconciliation:
    files = check_uploads([(file.name, file.text.encode()) for file in body.files])
    return reconcile_files(
        ledger, files, period=body.period, upstream=body.upstream, provider=body.provider, currency=body.currency
    )
