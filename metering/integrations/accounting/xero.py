"""Xero's import of sales invoices, with amounts that exclude tax. A negative total makes a credit note there."""

from collections.abc import Iterator
from functools import partial

from metering.billing.documents import Invoice
from metering.core.config import AccountCodes
from metering.core.currency import minor_nanos
from metering.integrations.accounting import sales
from metering.integrations.accounting.options import XeroOptions
from metering.integrations.accounting.outlines import outlines_of
from metering.integrations.accounting.readiness import file_name
from metering.integrations.invoice_items import NO_CODES, items_by_rate
from metering.ledger.posting import Ledger
from metering.tabular.writer import Cell

MAX_ROWS = 500
HEADER = (
    *("*ContactName", "EmailAddress", "POAddressLine1", "POAddressLine2", "POAddressLine3", "POAddressLine4"),
    *("POCity", "PORegion", "POPostalCode", "POCountry", "*InvoiceNumber", "Reference", "*InvoiceDate", "*DueDate"),
    *("InventoryItemCode", "*Description", "*Quantity", "*UnitAmount", "Discount", "*AccountCode", "*TaxType"),
    *("TrackingName1", "TrackingOption1", "TrackingName2", "TrackingOption2", "Currency", "BrandingTheme", "TaxAmount"),
)


def xero_export(
    ledger: Ledger, month: str, options: XeroOptions, customer_id: str | None = None, codes: AccountCodes = NO_CODES
) -> sales.SalesExport:
    final = sales.is_final(ledger, month, customer_id)
    render = partial(sales.lines_of, ledger.db, partial(_rows, ledger, options, codes, final))
    documents = list(outlines_of(ledger.db, month, customer_id, codes, MAX_ROWS))
    sized = (sales.part_of(each, sum(len(items) for _, items in each.by_rate), render) for each in documents)
    parts = list(sales.within_limits(sized, MAX_ROWS, MAX_ROWS)) or [sales.joined([])]
    of_rates = sales.one_name_for_several_rates(documents, "Xero tax rate", options.tax_type)
    warning = sales.warning_of(of_rates, sales.misplaced(documents, options, codes), customer_id)
    return sales.SalesExport(HEADER, parts, final, file_name(options.program, month, final), warning)


def _rows(
    ledger: Ledger, options: XeroOptions, codes: AccountCodes, final: bool, invoice: Invoice
) -> Iterator[list[Cell]]:
    currency, buyer = invoice.currency, invoice.buyer
    address = [line.strip() for line in (buyer.address or "").splitlines() if line.strip()]
    shared: dict[str, Cell] = {
        "*ContactName": buyer.name,
        "EmailAddress": buyer.email,
        **{f"POAddressLine{place}": line for place, line in enumerate([*address[:3], ", ".join(address[3:])], 1)},
        "*InvoiceNumber": invoice.number,
        "Reference": sales.reference(invoice, final),
        "*InvoiceDate": sales.date_cell(invoice.issued_at_ms, ledger.zone, options.date_order, currency),
        "*DueDate": sales.date_cell(invoice.due_at_ms, ledger.zone, options.date_order, currency),
        "*Quantity": 1,
        "Currency": currency,
    }
    for tax, items in items_by_rate(invoice, MAX_ROWS, codes):
        # Left to itself, Xero rounds the tax of each line, which need not come to the tax on the invoice.
        shares = sales.tax_shares(tax.tax_nanos, [item.amount_nanos for item in items], minor_nanos(currency))
        for item, tax_nanos in zip(items, shares, strict=True):
            cells = shared | {
                "*Description": item.description,
                "*UnitAmount": sales.amount_cell(item.amount_nanos, currency),
                "*AccountCode": item.code or options.account_code,
                "*TaxType": sales.tax_name(tax, options.tax_type, options.no_tax_type),
                "TaxAmount": sales.amount_cell(tax_nanos, currency),
            }
            yield [cells.get(name) for name in HEADER]
