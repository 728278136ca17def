"""Endpoints for the month end: review, close and issue."""

import msgspec

from metering.api.routing import Call, Endpoints, Page, Paging
from metering.billing import closing, issuing, periods
from metering.billing.review import review
from metering.billing.views import InvoiceView, PeriodView, ReviewView, invoice_view, period_view, review_view

endpoints = Endpoints()


class PeriodClose(msgspec.Struct, frozen=True):
    """`force` overrides whatever blocks the close, except that the month has not ended."""

    force: bool = False


@endpoints.get("/periods", "unbound")
def list_periods(call: Call, query: Paging) -> Page[PeriodView]:
    """List the months from the ledger's first to the present one."""
    with call.ledger.db.read() as connection:
        found = periods.list_periods(connection, call.ledger.zone)
    later = [period_view(period) for period in found if period.month > (query.cursor or "")]
    return query.page(later, lambda view: view.period)


@endpoints.get("/periods/{period}", "unbound")
def get_period(call: Call, period: str) -> ReviewView:
    """Show a month's control totals, and whatever blocks its close."""
    return review_view(review(call.ledger, period), call.ledger.currency)


@endpoints.post("/periods/{period}/close")
def close_period(call: Call, period: str, body: PeriodClose) -> ReviewView:
    """Close a month and every earlier one. It is idempotent."""
    closing.close_period(call.ledger, period, force=body.force)
    return get_period(call, period)


@endpoints.post("/periods/{period}/invoices")
def issue_invoices(call: Call, period: str) -> Page[InvoiceView]:
    """Issue a closed month's invoices, after any that earlier months lack. It is idempotent.

    The answer has all of the month's invoices in one page.
    """
    return Page([invoice_view(invoice) for invoice in issuing.issue_invoices(call.ledger, period)], None)
