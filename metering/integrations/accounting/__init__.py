"""A month as files for other systems: FOCUS 1.2 for cost tools, and sales imports for Xero and QuickBooks.

What always holds: a file shows what customers are charged and never what it cost us; its amounts add up to its control
total, which is the total of the month's invoices and credit notes; and a closed month's file is made from append-only
rows alone, so it is the same whenever it is made.
"""

from metering.integrations.accounting.focus import focus_export
from metering.integrations.accounting.quickbooks import QuickBooksOptions, quickbooks_export
from metering.integrations.accounting.sales import DateOrder, SalesExport
from metering.integrations.accounting.xero import XeroOptions, xero_export

__all__ = [
    "DateOrder",
    "QuickBooksOptions",
    "SalesExport",
    "XeroOptions",
    "focus_export",
    "quickbooks_export",
    "xero_export",
]
