"""The month end: closing a month, and issuing its invoices."""

from typing import Annotated

import msgspec
from msgspec import Meta

from metering.billing import closing, issuing
from metering.billing.documents import Invoice
from metering.billing.period_views import ReviewView
from metering.billing.periods import Period, closed_periods
from metering.billing.views import InvoiceView, invoice_view
from metering.core.pacing import paced
from metering.ledger.posting import Ledger
from metering.operations import month_end
from metering.operations.runner import Context, Preview, operation


class PeriodClose(msgspec.Struct, frozen=True):
    force: Annotated[bool, Meta(description="Override whatever blocks the close, if the month has ended.")] = False


class Issued(msgspec.Struct, frozen=True):
    """`data` has all of the month's invoices in one page, and `earlier` those just issued for earlier months."""

    data: list[InvoiceView]
    earlier: list[InvoiceView]
    next_cursor: str | None = None


@operation("periods close", "POST /periods/{period}/close")
def close_period(context: Context, period: str, body: PeriodClose) -> ReviewView:
    """Close a month and every earlier one. It is idempotent, and cannot be undone."""
    warnings = month_end.close_preview(context.ledger, period, body.force).warnings
    before = _with_digest(context.ledger)
    closed = closing.close_period(context.ledger, period, force=body.force, on_progress=context.actor.on_progress)
    context.warnings += warnings
    if new := [each for month, each in _with_digest(context.ledger).items() if month not in before]:
        context.notes += [
            f"Closed {each.month}. Entries: {each.entries or 0:,}. SHA-256: {each.digest}" for each in new
        ]
        context.notes += [f"Overridden: {problem}" for problem in closed.overridden]
    else:
        context.notes.append(f"{period} was already closed. Nothing has changed.")
    return month_end.shown_review(context.ledger, period)


@close_period.on_preview
def _(ledger: Ledger, period: str, body: PeriodClose) -> Preview:
    return month_end.close_preview(ledger, period, body.force)


@operation("invoices issue", "POST /periods/{period}/invoices")
def issue_invoices(context: Context, period: str) -> Issued:
    """Issue a closed month's invoices, after any that earlier months lack. It is idempotent."""
    context.warnings += month_end.issue_warnings(context.ledger, period)
    new: dict[str | None, InvoiceView] = {}

    def note_issued(invoice: Invoice) -> None:
        # A view is made here, between two batches, while the ledger's lock must be left free anyway.
        new[invoice.number] = invoice_view(invoice)

    issued = issuing.issue_invoices(context.ledger, period, note_issued, on_progress=context.actor.on_progress)
    context.audit.details["issued"] = list(new)
    earlier = [view for view in new.values() if view.period != period]
    if new:
        note = f"Issued now: {len(new):,}" + (f", with {len(earlier):,} for earlier months." if earlier else ".")
    else:
        note = "These were already issued. Nothing has changed." if issued else f"{period} has nothing to invoice."
    context.notes.append(note)
    return Issued(paced(lambda invoice: new.get(invoice.number) or invoice_view(invoice), issued, 40), earlier)


@issue_invoices.on_preview
def _(ledger: Ledger, period: str) -> Preview:
    return month_end.issue_preview(ledger, period)


def _with_digest(ledger: Ledger) -> dict[str, Period]:
    with ledger.db.read() as connection:
        return {period.month: period for period in closed_periods(connection, ledger.zone) if period.digest}
