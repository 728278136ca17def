"""A month as files for other systems: FOCUS for cost tools, and sales imports for Xero and QuickBooks.

What always holds: a file shows what customers are charged and never what it cost us; its amounts add up to its control
total, which is the total of the month's invoices and credit notes; and a closed month's file is made from append-only
rows, its options and `[accounts]` alone, so it is the same whenever it is made.
"""

from metering.core.config import AccountCodes
from metering.integrations.accounting.focus import FocusVersion, focus_export
from metering.integrations.accounting.options import DateOrder, Options, QuickBooksOptions, XeroOptions
from metering.integrations.accounting.quickbooks import quickbooks_export
from metering.integrations.accounting.sales import SalesExport
from metering.integrations.accounting.xero import xero_export
from metering.integrations.invoice_items import NO_CODES
from metering.ledger.posting import Ledger

__all__ = [
    "DateOrder",
    "FocusVersion",
    "QuickBooksOptions",
    "SalesExport",
    "XeroOptions",
    "focus_export",
    "quickbooks_export",
    "sales_export",
    "xero_export",
]


def sales_export(
    ledger: Ledger, month: str, options: Options, customer_id: str | None = None, codes: AccountCodes = NO_CODES
) -> SalesExport:
    """The export for whichever program `options` is of."""
    if isinstance(options, XeroOptions):
        return xero_export(ledger, month, options, customer_id, codes)
    assert isinstance(options, QuickBooksOptions)
    return quickbooks_export(ledger, month, options, customer_id, codes)
