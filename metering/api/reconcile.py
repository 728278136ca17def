"""Compares the ledger with a provider's files, and books the difference."""

import msgspec

from metering.accounts.customers import DEFAULT_CUSTOMER
from metering.api.routing import Call, Endpoints
from metering.core.errors import TooLarge
from metering.reconciliation import CAUSES, Cause, Reconciliation, ReconciliationView, book, reconcile_files, view_of

# Decoding them holds the interpreter, and so delays live streams. 8 MiB of a provider's pages have fewer.
MAX_JSON_OBJECTS = 150_000

endpoints = Endpoints()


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


@endpoints.post("/reconciliations", "unbound")
def reconcile_month(call: Call, body: ReconcileRequest) -> ReconciliationView:
    """Compare a month with a provider's files, and split the gap by cause. It changes nothing."""
    return view_of(_reconcile(call, body))


@endpoints.post("/reconciliations/book")
def book_difference(call: Call, body: BookDifference) -> ReconciliationView:
    """Compare, then book what is still open as cost adjustments. It is idempotent."""
    return view_of(book(call.ledger, _reconcile(call, body), body.causes, body.customer_id).result)


def check_uploads(files: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    """A provider's files as they came to the server, which must go on relaying while it reads them."""
    if sum(content.count(b"{") for _, content in files) > MAX_JSON_OBJECTS:
        raise TooLarge(
            f"The files have more than {MAX_JSON_OBJECTS:,} JSON objects. Use `metering reconcile` for them."
        )
    return files


def _reconcile(call: Call, body: ReconcileRequest) -> Reconciliation:
    files = check_uploads([(file.name, file.text.encode()) for file in body.files])
    return reconcile_files(
        call.ledger, files, period=body.period, upstream=body.upstream, provider=body.provider, currency=body.currency
    )
